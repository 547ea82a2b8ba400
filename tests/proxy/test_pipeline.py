"""Budgets and limits, through the real server."""

import asyncio
import random
import signal
from collections import Counter
from contextlib import suppress

import aiohttp
import pytest
from aiohttp import web

from collector.clock import now_us
from tests.support.agent import PATHS, Agent, ask
from tests.support.replies import APIS, Turn, responses
from tests.support.server import MODEL, spans, until


def limit_in(body):
    fields = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
    return next(filter(None, map((body | body.get("generationConfig", {})).get, fields)), None)


async def long_winded(seen):
    await asyncio.sleep(0.01)
    limit = limit_in(seen.json)
    return Turn("On and on", input_tokens=10, output_tokens=min(limit, 30_000), cut=limit < 30_000)


async def test_a_burst_on_a_new_run_fills_the_budget_and_does_not_pass_it(proxy, provider):
    proxy.set_policy("[defaults]\nrun_budget_usd = 1")
    provider.script = long_winded
    replies = await asyncio.gather(*(proxy.post(ask(str(n), max_tokens=8000), run="new") for n in range(40)))
    run = await proxy.run(replies[0].trace_id)
    assert Counter(got.status for got in replies) == {200: 9, 403: 31}
    assert 0.99 < run["cost_usd"] <= 1
    assert (run["state"], run["stop_reason"]) == ("stopped", "run_budget_usd")


@pytest.mark.parametrize("api", APIS)
async def test_a_reply_cut_by_our_limit_is_explained_and_the_next_call_refused(proxy, provider, api):
    proxy.set_policy("[defaults]\nrun_budget_usd = 0.1")
    provider.script = long_winded
    agent = Agent(proxy, api, fields={"max_tokens": 128_000} if api == "anthropic" else {})
    assert (await agent.step()).status == 200
    assert 6500 < limit_in(provider.seen[0].json) < 6667
    agent.say("Go on.")
    got = await agent.step()
    assert (got.status, got.headers["x-should-retry"]) == (403, "false")
    assert all(
        words in got.error for words in ("run_budget_usd", "$0.10", "API key is fine", "loop-guard resume")
    )
    assert [event["action"] for event in (await proxy.run(agent.trace_id))["events"]] == ["limited", "stop"]


async def test_codex_is_stopped_with_400(proxy):
    proxy.set_policy("[defaults]\nallowed_models = []")
    assert (await Agent(proxy, "responses", headers={"originator": "codex_exec"}).step()).status == 400


async def test_the_limit_stays_above_the_thinking_budget(proxy, provider):
    proxy.set_policy("[defaults]\nrun_budget_usd = 0.1")
    fields = {"max_tokens": 32_000, "thinking": {"type": "enabled", "budget_tokens": 31_999}}
    assert (await Agent(proxy, "anthropic", fields=fields).step()).status == 200
    sent = provider.seen[0].json
    assert 1024 <= sent["thinking"]["budget_tokens"] < sent["max_tokens"] < 6667


@pytest.mark.alone
async def test_a_models_own_maximum_is_learnt_from_one_rejection(proxy, provider):
    proxy.set_policy("[defaults]\ndaily_budget_usd = 1")
    words = "max_tokens is too large: 66000. This model supports at most 4096 completion tokens."
    provider.script = lambda s: (
        web.json_response({"error": {"message": words}}, status=400) if limit_in(s.json) else Turn("Hi.")
    )
    assert [(await proxy.post(ask())).status for _ in range(3)] == [200] * 3
    assert [bool(limit_in(seen.json)) for seen in provider.seen] == [True, False, False, False]


async def test_the_other_field_is_tried_when_one_is_not_supported(proxy, provider):
    proxy.set_policy("[defaults]\nmax_output_tokens = 500")
    words = "Unsupported parameter: 'max_tokens' is not supported with this model. "
    words += "Use 'max_completion_tokens' instead."
    provider.script = lambda s: (
        web.json_response({"error": {"message": words}}, status=400)
        if "max_tokens" in s.json
        else Turn("Hi.")
    )
    assert (await proxy.post(ask())).status == 200
    assert provider.seen[-1].json["max_completion_tokens"] == 500


async def test_a_call_that_waits_too_long_may_retry_and_stops_nothing(proxy, provider):
    proxy.set_policy("[defaults]\nrun_budget_usd = 1")
    release = asyncio.Event()
    for pipeline in proxy.pipelines:
        pipeline.wait_s = 0.05

    async def script(seen):
        await release.wait()
        return Turn("Hi.")

    provider.script = script
    first = asyncio.create_task(proxy.post(ask("a"), run="r"))
    await until(lambda: provider.seen)
    got = await proxy.post(ask("b"), run="r")
    assert (got.status, got.headers["x-should-retry"]) == (503, "true")
    release.set()
    assert ((await first).status, (await proxy.post(ask("b"), run="r")).status) == (200, 200)
    assert (await proxy.run(got.trace_id))["state"] == "finished"


async def test_after_mixed_failures_nothing_is_held_and_spend_is_the_sum_of_the_spans(proxy, provider):
    proxy.set_policy("[defaults]\ndaily_budget_usd = 3")

    async def script(seen):
        fate = seen.json["messages"][0]["content"].split()[0]
        if fate == "error":
            return web.json_response({"error": {"message": "no"}}, status=500)
        if fate == "reset":
            await (await seen.open_stream()).write(b"".join(seen.events(Turn("Half of it"))[:2]))
            seen.request.transport.close()
        if fate != "ok":
            await asyncio.Event().wait()
        return Turn("Hi.")

    async def call(n):
        fate = random.Random(n).choice(["ok", "error", "reset", "timeout"])
        sent = asyncio.create_task(proxy.post(ask(f"{fate} {n}", stream=True, max_tokens=8000), run="r"))
        if fate == "timeout":
            await until(lambda: sent.done() or any(b'"timeout %d"' % n in s.body for s in provider.seen))
            sent.cancel()
        with suppress(aiohttp.ClientError, asyncio.CancelledError):
            await sent

    provider.script = script
    await asyncio.gather(*map(call, range(100)))
    await proxy.idle()
    for _ in range(2):
        (meter,), (listed,) = await proxy.server.control.budgets(), await proxy.runs()
        charged = spans(await proxy.run(listed["trace_id"]), "model")
        assert {span["outcome"] for span in charged} == {"ok", "error", "aborted"}
        assert (meter.held_nusd, meter.spent_nusd) == (
            0,
            round(sum(span["cost_usd"] for span in charged) * 1e9),
        )
        await proxy.restart()


@pytest.mark.parametrize("api", ["chat", "anthropic"])
@pytest.mark.parametrize("limit", ["max_response_bytes = 3000", "max_run_seconds = 0.3"])
async def test_a_stream_is_ended_visibly_and_charged(proxy, provider, monkeypatch, limit, api):
    proxy.set_policy(f"[defaults]\n{limit}")
    if "seconds" in limit:  # the call's clock stands still until the stream is well under way
        began_us = now_us()
        monkeypatch.setattr("proxy.call.now_us", lambda: now_us() if len(received) > 3000 else began_us)

    async def endless(seen):
        reply, events = await seen.open_stream(), seen.events(Turn("more and more"))
        await reply.write(b"".join(events[:2]))
        for _ in range(2000):
            await reply.write(events[2])
            await asyncio.sleep(0.005)

    provider.script, received = endless, b""
    async with proxy.http.post(proxy.url(PATHS[api]), json=ask(stream=True, max_tokens=9000)) as reply:
        with pytest.raises(aiohttp.ClientPayloadError):
            while line := await reply.content.readline():
                received += line
    run, key = await proxy.run(reply.headers["x-loop-guard-trace-id"]), limit.split()[0]
    assert key.encode() in received.splitlines()[-2]
    assert (run["state"], run["stop_reason"], run["spans"][0]["outcome"]) == ("stopped", key, "cut_off")
    assert run["output_tokens"] > 5 and run["cost_usd"] > 0


async def test_replies_say_what_is_left(proxy, provider):
    proxy.set_policy("[defaults]\nrun_budget_usd = 1\nmax_steps = 5")
    provider.play(Turn(calls=[("read", {})]), Turn("Done."))
    headers = (await Agent(proxy).loop()).headers
    names = ("steps", "steps-left", "budget-left-usd")
    assert [headers[f"x-loop-guard-{name}"] for name in names] == ["2", "3", "0.998800"]


@pytest.mark.alone
async def test_a_background_reply_is_counted_once_when_it_is_fetched(proxy, provider):
    done = responses(Turn("Done.", input_tokens=1000), {"model": MODEL})[0]
    queued = done | {"status": "queued", "output": [], "usage": None}
    provider.play(*map(web.json_response, [queued, queued, done, done]))
    got = await proxy.post({"model": MODEL, "input": "go", "background": True}, PATHS["responses"])
    for _ in range(3):
        assert (await proxy.http.get(proxy.url(f"/v1/responses/{done['id']}"))).status == 200
    run = await proxy.run(got.trace_id)
    assert (run["steps"], run["input_tokens"], run["state"]) == (1, 1000, "finished")


@pytest.mark.alone
async def test_when_spend_cannot_be_written_only_calls_under_a_budget_are_refused(
    proxy, provider, monkeypatch
):
    def full(records):
        raise OSError(28, "No space left on device")

    proxy.set_policy("[projects.capped]\nrun_budget_usd = 1")
    with monkeypatch.context() as patch:
        patch.setattr(proxy.server.store, "write", full)
        assert [(await proxy.post(ask(), project=name)).status for name in ("capped", "free")] == [503, 200]
    assert len(provider.seen) == 1
    assert (await proxy.post(ask(), project="capped")).status == 200


@pytest.mark.alone
async def test_a_call_in_flight_at_a_crash_is_charged_at_its_hold(unstarted, provider):
    proxy = unstarted
    proxy.write_policy("[defaults]\nrun_budget_usd = 1")
    await proxy.spawn()
    trace_id = (await proxy.post(ask("first"), run="r")).trace_id
    provider.script = lambda seen: asyncio.Event().wait()
    lost = asyncio.create_task(proxy.post(ask("second", max_tokens=40_000), run="r"))
    await until(lambda: len(provider.seen) == 2)
    await proxy.stop(signal.SIGKILL)
    await asyncio.gather(lost, return_exceptions=True)
    await proxy.spawn()
    answered, crashed = spans(await proxy.run(trace_id), "model")
    assert (answered["outcome"], crashed["outcome"], crashed["usage_estimated"]) == ("ok", "crashed", True)
    provider.script = long_winded
    await proxy.post(ask("third"), run="r")
    assert 0.99 < (await proxy.run(trace_id))["cost_usd"] <= 1


@pytest.mark.alone
async def test_a_stored_conversation_is_not_mistaken_for_its_twin_in_memory(proxy, provider):
    provider.play(
        Turn("Hello! I can help with orders, returns, invoices and deliveries. What do you need today?")
    )
    ann, bo = (Agent(proxy, "anthropic", "hi", fields={"system": f"For {name}."}) for name in ("Ann", "Bo"))
    await ann.step()
    await proxy.stop()
    await proxy.start()
    await bo.step()
    for agent in (ann, bo):
        agent.say("Where is my order?")
        await agent.step()
    assert ann.trace_id != bo.trace_id


@pytest.mark.alone
async def test_a_stored_conversation_is_not_taken_for_a_rewind_of_its_twin(proxy, provider):
    async def chat(agent, *texts):
        for text in texts:
            await agent.step()
            agent.say(text)

    provider.play(Turn("Go on."))
    ann, bo = Agent(proxy, task="hi"), Agent(proxy, task="hi")
    await chat(ann, "My order", "Ann's")
    await proxy.stop()
    await proxy.start()
    await chat(bo, "My order", "Bo's", "Thanks")
    await ann.step()
    assert ann.trace_id != bo.trace_id


async def test_a_near_miss_of_a_projects_name_is_pointed_out(proxy, caplog):
    caplog.set_level("INFO", "loop_guard")
    proxy.set_policy("[projects.support]\nmax_steps = 1")
    (event,) = (await proxy.run((await proxy.post(ask(), project="suport")).trace_id))["events"]
    assert 'Did you mean "support"?' in event["message"]
    await until(lambda: event["message"] in caplog.text)
