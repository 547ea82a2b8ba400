import asyncio
import time

import pytest

from loop_guard.config.schema import Retention
from tests.support.agent import Agent
from tests.support.otlp import TRACE, chat, report, span, span_id, traceparent
from tests.support.server import spans
from tests.support.stored import query

CALL_USD = 0.0006


def totals(run):
    return run["steps"], run["input_tokens"], run["output_tokens"], run["cost_usd"]


def everything_stored(store):
    tables = [name for (name,) in query(store, "SHOW TABLES")]
    return str([query(store, f"FROM {table}") for table in tables])


async def test_a_trace_that_the_proxy_never_saw_is_a_run_and_a_repeat_adds_nothing(proxy):
    tool = span(3, "execute_tool read", {"gen_ai.operation.name": "execute_tool"}, parent=1)
    sent = [chat(2, parent=1), tool, chat(4, (200, 40), parent=1), span(1, "Fix the build")]
    await report(proxy, *sent[:2], sent[0], resource={"loop_guard.project": "Ops"})
    await proxy.restart()
    await asyncio.gather(report(proxy, *sent), report(proxy, *sent))
    run = await proxy.run(TRACE)
    assert (run["title"], run["project"], run["state"]) == ("Fix the build", "ops", "finished")
    assert totals(run) == (2, 300, 60, 0.0018)
    assert [item["kind"] for item in run["spans"]] == ["tool", "model", "model", "reported"]
    assert (await proxy.api("/api/overview")).json["cost_usd"] == 0.0018


@pytest.mark.parametrize("restart", [False, True])
async def test_spans_that_come_first_do_not_keep_the_run_from_their_trace_id(proxy, restart):
    await report(proxy, span(5, "load config", parent=1))
    if restart:
        await proxy.restart()
    agent = Agent(proxy, headers=traceparent(2), project="support")
    await agent.step()
    await report(proxy, chat(2, parent=1), span(1, "agent"))
    await proxy.restart()
    agent.say("And then?")
    await agent.step()
    run = await proxy.run(TRACE)
    assert [reply.status for reply in agent.replies] == [200, 200] and agent.trace_id == TRACE
    assert (run["project"], run["title"], run["grouped_by"]) == ("support", "Do the task.", "traceparent")
    assert totals(run) == (2, 200, 40, 2 * CALL_USD)
    assert (len(spans(run, "model")), len(spans(run, "reported"))) == (2, 3)


@pytest.mark.parametrize("where", [{}, {"run": "named", "headers": traceparent(9)}], ids=["reply", "header"])
async def test_spans_join_a_run_that_has_another_id(proxy, where):
    got = await Agent(proxy, **where).step()
    await report(proxy, chat(2, reply_id="" if where else got.json["id"], parent=1))
    await report(proxy, span(1, "agent"))
    [listed] = await proxy.runs()
    assert listed["trace_id"] == got.trace_id != TRACE
    assert totals(listed) == (1, 100, 20, CALL_USD)
    assert len(spans(await proxy.run(got.trace_id), "reported")) == 2


async def test_reported_spend_moves_no_budget_also_after_pruning_and_a_restart(unstarted):
    proxy = unstarted
    proxy.write_policy("[defaults]\nrun_budget_usd = 1\ndaily_budget_usd = 1\nmax_run_tokens = 100000")
    await proxy.start()
    agent = Agent(proxy, headers=traceparent(1))
    await agent.step()
    dear = chat(7, (1_000_000, 0))
    await report(proxy, dear)
    later_us = time.time_ns() // 1000 + 2 * 86_400 * 10**6
    assert await asyncio.to_thread(proxy.server.store.prune, Retention(span_days=1), later_us) == {TRACE}
    await proxy.restart()
    await report(proxy, dear)
    agent.say("Go on.")
    assert (await agent.step()).status == 200
    assert (await proxy.run(TRACE))["cost_usd"] == 3 + 2 * CALL_USD
    assert [it["spent_usd"] for it in (await proxy.api("/api/budgets")).json["budgets"]] == [2 * CALL_USD]
    assert (await proxy.api(f"/api/runs/{TRACE}/limits")).json[0]["used"] == 2 * CALL_USD


async def test_nul_a_lone_surrogate_or_nan_in_one_of_100_spans_loses_none(proxy):
    odd = span(
        100, "a\0b\ud800", {"nan": float("nan"), "text\udc00": "\ud800\0", "gen_ai.tool.name": "\ud800"}
    )
    await report(proxy, *(span(number) for number in range(1, 100)), odd)
    assert len((await proxy.run(TRACE))["spans"]) == 100
    assert (await proxy.api(f"/runs/{TRACE}/reported/{span_id(100)}")).status == 200


async def test_text_follows_the_projects_capture_policy_and_no_credential_is_stored(proxy):
    proxy.set_policy('[projects.private]\ncapture = "metadata"')
    key, other = "Zq81hsPl0xk2Vb7Ne5Rt9Yu3", "1" * 32
    await Agent(proxy, headers=traceparent(1), project="private").step()
    said = {"gen_ai.input.messages": "my diagnosis", "retries": 2}
    await report(proxy, span(1, "a", said, status={"code": 2, "message": "my diagnosis"}))
    quoted = span(2, f"GET /?key={key}", {"note": f"I used {key} and {proxy.token}"}, trace=other)
    await report(proxy, quoted, span(3, "b", {"http.request.header.x-api-key": [key]}, trace=other))

    private = (await proxy.api(f"/api/runs/{TRACE}/reported/{span_id(1)}")).json
    assert (private["span"]["attributes"], private["texts"]) == ({"retries": 2}, None)
    kept = (await proxy.api(f"/api/runs/{other}/reported/{span_id(2)}")).json
    assert kept["texts"]["note"]["text"] == "I used [masked] and [masked]"
    stored = everything_stored(proxy.server.store)
    assert not [secret for secret in ("diagnosis", key, proxy.token) if secret in stored]

    await proxy.api(f"/api/runs/{other}", "DELETE")
    assert "I used" in stored and "I used" not in everything_stored(proxy.server.store)


async def test_the_run_page_shows_reported_spans_as_text_and_in_pages(proxy):
    loop = [span(1, "<b>one</b>", {"<i>": "<script>"}, parent=2), span(2, parent=1)]
    await report(proxy, *loop, *(span(number) for number in range(3, 205)))
    page = (await proxy.api(f"/runs/{TRACE}")).body.decode()
    assert "&lt;b&gt;one" in page and page.count('<details id="span-') == 200 and "reports_offset=200" in page
    assert (await proxy.api(f"/runs/{TRACE}?reports_offset=200")).body.count(b'<details id="span-') == 4
    body = (await proxy.api(f"/runs/{TRACE}/reported/{span_id(1)}")).body.decode()
    assert "&lt;script&gt;" in body and "<i>" not in body
    assert (await proxy.api(f"/api/runs/{TRACE}/stop", "POST")).status == 409


async def test_show_lists_reported_spans(proxy):
    await report(proxy, chat(2), span(3, "read", {"gen_ai.operation.name": "execute_tool"}))
    code, output, errors = await proxy.command("show", TRACE)
    assert (code, errors) == (0, "")
    assert "[reported] chat mock-model  100 in, 20 out" in output and "[reported] read" in output
