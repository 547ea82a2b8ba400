import asyncio
import json
import threading

import pytest
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from collector.otlp import exporter as module
from collector.otlp.decoding import PROTOBUF, success
from collector.otlp.destination import open_exporter
from collector.otlp.exporter import Exporter
from loop_guard import records as r
from loop_guard.config.schema import Config, Otlp
from tests.support.agent import Agent
from tests.support.otlp import TRACE, chat, grpc_collector, http_collector, post, report, span_id, traceparent
from tests.support.replies import Turn
from tests.support.server import KEY, MODEL, Proxy, until
from tests.support.stored import T0, span

HEAD = (TRACE, "p", T0)
READ = Turn("Looking.", [("read", {"path": "private.txt"})])


@pytest.fixture
async def collector(unstarted, monkeypatch):
    monkeypatch.setattr(module, "_TICK_SECONDS", 0.02)
    async with http_collector() as running:
        unstarted.write_policy(f'[otlp]\nendpoint = "{running.url}"')
        yield running
        await unstarted.stop()


def exporting(store, sender):
    exporter = Exporter(store, Config, sender, content=False)
    store.subscribe(exporter.take)
    return exporter


async def test_a_run_is_one_tree_with_our_ids_and_no_content(unstarted, provider, collector):
    unstarted.write_policy(f'[otlp]\nendpoint = "{collector.url}"\n[defaults]\nmax_steps = 2')
    await unstarted.start()
    provider.play(READ)
    agent = Agent(unstarted, task="A private task", headers=traceparent(7))
    await agent.loop("a private result")
    run = await unstarted.run(TRACE)
    await unstarted.stop()

    root = collector.root()
    assert (root.name, root.trace_id, root.parent_span_id, root.failed) == (
        "invoke_agent",
        TRACE,
        span_id(7),
        True,
    )
    assert root.resource["service.name"] == "loop-guard"
    assert root.attributes["loop_guard.total.cost_usd"] == run["cost_usd"]
    assert dict(root.events)["loop_guard.stop"]["loop_guard.rule"] == "max_steps"
    calls = [item for item in collector.spans if item.parent_span_id == root.span_id]
    assert [item.name for item in calls] == [f"chat {MODEL}", "execute_tool read"] * 2
    assert [item.span_id for item in calls] == [item["span_id"] for item in run["spans"] if "span_id" in item]
    assert all(root.start_ns <= item.start_ns <= item.end_ns <= root.end_ns for item in calls)
    assert calls[0].attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "mock",
        "gen_ai.request.model": MODEL,
        "gen_ai.response.model": MODEL,
        "gen_ai.response.id": agent.replies[0].json["id"],
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "loop_guard.cost_usd": 0.0006,
        "loop_guard.project": "default",
        "loop_guard.step": 1,
        "loop_guard.upstream": "mock",
    }
    assert b"private" not in b"".join(collector.bodies)


async def test_content_on_request_is_what_each_step_added(unstarted, provider, collector):
    unstarted.write_policy(f'[otlp]\nendpoint = "{collector.url}"\ncontent = true')
    await unstarted.start()
    provider.play(READ, Turn("Done."))
    await Agent(unstarted, task=f"Use {KEY}", run="job-1", headers=traceparent(7)).loop("x" * 50_000)
    await unstarted.stop()

    first, second = (item.attributes for item in collector.named("chat"))
    assert json.loads(first["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "Use [masked]"}]}
    ]
    assert json.loads(first["gen_ai.output.messages"])[0]["parts"][1]["arguments"] == {"path": "private.txt"}
    assert [message["role"] for message in json.loads(second["gen_ai.input.messages"])] == [
        "assistant",
        "tool",
    ]
    assert (
        "[34,000 characters truncated]" in collector.named("execute")[0].attributes["gen_ai.tool.call.result"]
    )
    assert (first["gen_ai.conversation.id"], collector.root().parent_span_id) == ("job-1", "")
    assert bytes.fromhex(TRACE) in collector.bodies[-1]  # the link


async def test_a_run_that_goes_on_after_a_restart_is_still_one_tree(unstarted, collector):
    await unstarted.start()
    agent = Agent(unstarted, run="chat")
    await agent.step()
    await unstarted.restart()
    agent.say("One more thing.")
    await agent.step()
    await unstarted.stop()
    first, second = collector.named("invoke_agent")
    assert collector.root() == first and second.parent_span_id == first.span_id
    assert [item.parent_span_id for item in collector.named("chat")] == [first.span_id, second.span_id]


async def test_a_killed_server_sends_the_root_after_its_next_start(unstarted, provider, collector):
    provider.play(READ, Turn("Done."))
    await unstarted.spawn()
    agent = Agent(unstarted)
    await agent.step()
    await until(lambda: collector.bodies)
    await unstarted.stop()
    await unstarted.start()
    agent.answer("text")
    await agent.step()
    await unstarted.stop()
    assert [collector.root()] == collector.named("invoke_agent")
    assert collector.root().attributes["loop_guard.total.steps"] == 2


async def test_grpc_by_the_standard_variables(unstarted, monkeypatch):
    with grpc_collector() as collector:
        for name, value in {"ENDPOINT": collector.url, "PROTOCOL": "grpc", "HEADERS": "x-team=a"}.items():
            monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
        monkeypatch.setenv("OTEL_SERVICE_NAME", "gateway")
        await unstarted.start()
        got = await Agent(unstarted, "gemini", upstream="gemini").step()
        await unstarted.stop()
    assert (collector.root().trace_id, collector.root().resource["service.name"]) == (got.trace_id, "gateway")
    assert collector.named("generate_content")[0].attributes["gen_ai.provider.name"] == "gcp.gemini"
    assert collector.headers[0]["x-team"] == "a"


async def test_what_came_in_and_the_agents_headers_do_not_go_out(unstarted, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", unstarted.provider.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20for-the-other-one")
    await unstarted.start()
    await report(unstarted, chat(1))
    got = await Agent(unstarted).step()
    await unstarted.stop()
    assert collector.root().trace_id == got.trace_id and "other-one" not in str(collector.headers)


@pytest.mark.parametrize(("status", "rejected"), [(400, 0), (308, 0), (200, 1)])
async def test_spans_that_the_collector_refuses_are_counted_and_later_ones_still_go(
    unstarted, collector, status, rejected
):
    collector.status, collector.reply = status, success(PROTOBUF, rejected, "too old")
    await unstarted.start()
    await Agent(unstarted).step()
    async with asyncio.timeout(20):
        while b'exported_spans_total{result="failed"} 0' in (
            metrics := (await unstarted.api("/metrics")).body
        ):
            await asyncio.sleep(0.02)
    assert b'exported_spans_total{result="failed"} 1' in metrics
    collector.status, collector.reply, collector.bodies = 200, b"", []
    got = await Agent(unstarted, task="Another.").step()
    await unstarted.stop()
    assert [item.trace_id for item in collector.named("chat")] == [got.trace_id]


async def test_spans_that_a_grpc_collector_rejects_are_not_counted_as_sent(store, caplog):
    with grpc_collector() as collector:
        collector.reply = success(PROTOBUF, 2, "too old")
        exporter = exporting(store, open_exporter(Otlp(endpoint=collector.url, protocol="grpc")))
        store.write([r.RunOpened(*HEAD), *(span(TRACE, n, span_id=span_id(n)) for n in (1, 2, 3))])
        await until(lambda: exporter.sent)
        collector.reply = b""
        exporter.close(60)
    assert (exporter.sent, exporter.failed) == (len(collector.spans) - 2, 2)
    assert "rejected 2 spans: too old" in caplog.text


async def test_an_endpoint_that_is_our_own_intake_turns_export_off(proxy, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", proxy.addresses.dashboard_url)
    await proxy.restart()
    metrics = (await proxy.api("/metrics")).body
    assert b"otlp_received" in metrics and b"otlp_exported" not in metrics


async def test_our_own_export_taken_in_again_has_the_same_cost_once(unstarted, provider, collector, tmp_path):
    await unstarted.start()
    provider.play(READ, Turn("Done.", input_tokens=1234))
    trace_id = (await Agent(unstarted).loop()).trace_id
    await unstarted.restart()
    before = await unstarted.run(trace_id)
    (tmp_path / "other").mkdir()
    other = Proxy(tmp_path / "other", provider, unstarted.http)
    other.config.write_text(other.config.read_text().replace("input = 3", "input = 99"))
    await other.start()
    try:
        for body in collector.bodies * 2:
            assert (await post(unstarted, body)).status == (await post(other, body)).status == 200
        copy = await other.run(trace_id)
    finally:
        await other.stop()
    assert await unstarted.run(trace_id) == before
    assert all(copy[key] == before[key] for key in ("steps", "input_tokens", "output_tokens", "cost_usd"))


def test_a_sub_agent_is_under_its_tool_call_if_that_has_a_span(store):
    sender = InMemorySpanExporter()
    exporter = exporting(store, sender)
    store.write([r.RunOpened(*HEAD), r.AgentStarted(*HEAD)])
    for agent, name in ((1, "answered"), (2, "lost")):
        store.write([r.AgentStarted(*HEAD, agent, "sub", name, 0, span_id(agent))])
        store.write([span(TRACE, span_id=span_id(10 + agent), agent=agent, model=name, cache_write_tokens=5)])
    store.write(
        [r.ToolSpan(*HEAD, span_id(1), name="delegate"), r.Finding(*HEAD, "waste", excerpt="private")]
    )
    exporter.close(60)
    by_id = {item.context.span_id: item for item in sender.get_finished_spans()}
    assert {item.name: item.parent and by_id[item.parent.span_id].name for item in by_id.values()} == {
        "invoke_agent": None,
        "execute_tool delegate": "invoke_agent",
        "invoke_agent answered": "execute_tool delegate",
        "chat answered": "invoke_agent answered",
        "invoke_agent lost": "invoke_agent",
        "chat lost": "invoke_agent lost",
    }
    assert by_id[11].attributes["gen_ai.usage.cache_write.input_tokens"] == 5
    [finding] = [event for item in by_id.values() for event in item.events]
    assert finding.name == "loop_guard.finding" and "private" not in str(dict(finding.attributes))


async def test_a_silent_collector_holds_up_neither_the_store_nor_the_shutdown(store, monkeypatch):
    monkeypatch.setattr(module, "MAX_QUEUED", 10)
    monkeypatch.setattr(module, "_TICK_SECONDS", 0.02)
    asked, released = threading.Event(), threading.Event()

    class Silent(SpanExporter):
        def export(self, spans):
            asked.set()
            released.wait(60)
            return SpanExportResult.FAILURE

    exporter = exporting(store, Silent())
    store.write([r.RunOpened(*HEAD), span(TRACE, span_id=span_id(1))])
    store.flush()
    assert asked.wait(20)
    store.write([span(TRACE, span_id=span_id(number)) for number in range(2, 27)])
    store.flush()
    assert (exporter.queued, exporter.dropped) == (10, 15)
    exporter.close(0.05)
    assert (exporter.sent, exporter.dropped) == (0, 25)
    released.set()
    await until(lambda: exporter.failed == 1)


def test_many_runs_with_many_events_fit_a_grpc_servers_limit(store):
    with grpc_collector() as collector:
        exporter = exporting(store, open_exporter(Otlp(endpoint=collector.url, protocol="grpc")))
        for head in [(f"{number:032x}", "p", T0) for number in range(1, 101)]:
            store.write([r.RunOpened(*head), *[r.Finding(*head, "waste", message="x" * 500)] * 100])
        exporter.close(60)
    assert (exporter.sent, exporter.failed) == (100, 0)


async def test_a_call_with_a_huge_input_keeps_its_latest_messages_and_fits_too(unstarted):
    def turn(number):
        calls = [{"type": "tool_use", "id": f"c{number}-{n}", "name": "read", "input": {}} for n in range(30)]
        results = [{"type": "tool_result", "tool_use_id": c["id"], "content": "x " * 7000} for c in calls]
        return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]

    history = [{"role": "user", "content": "Go."}, *[message for n in range(12) for message in turn(n)]]
    with grpc_collector() as collector:
        unstarted.write_policy(f'[otlp]\nendpoint = "{collector.url}"\nprotocol = "grpc"\ncontent = true')
        await unstarted.start()
        await unstarted.post({"model": MODEL, "max_tokens": 9, "messages": history}, "/v1/messages")
        await unstarted.stop()
    [call] = collector.named("chat")
    assert json.loads(call.attributes["gen_ai.input.messages"])[-1]["parts"][-1]["id"] == "c11-29"


def test_a_parent_from_traceparent_is_marked_as_remote(store):
    exporter = exporting(store, sender := InMemorySpanExporter())
    store.write([r.RunOpened(*HEAD, parent_span_id=span_id(7)), span(TRACE, span_id=span_id(1))])
    exporter.close(60)
    assert [item.parent.is_remote for item in sender.get_finished_spans()] == [False, True]
