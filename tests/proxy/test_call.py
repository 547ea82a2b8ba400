"""Endings and rejections that could let spend go uncounted."""

import asyncio

import pytest
from aiohttp import web

from tests.support.agent import PATHS, Agent
from tests.support.replies import Turn, responses
from tests.support.server import KEY, MODEL, spans

ASK = {"model": MODEL, "messages": [{"role": "user", "content": "hi"}]}
JOB = {"model": MODEL, "input": "go", "background": True}
TOO_LARGE = "max_tokens is too large. This model supports at most 300 completion tokens."


def limit_in(seen):
    return seen.json.get("max_tokens") or seen.json.get("max_completion_tokens")


def rejection(words=TOO_LARGE):
    return web.json_response({"error": {"message": words}}, status=400)


async def test_an_error_that_only_sounds_like_a_maximum_teaches_nothing(proxy, provider):
    proxy.set_policy("[defaults]\ndaily_budget_usd = 1")
    provider.script = lambda seen: rejection(f"Invalid value for 'role': '{TOO_LARGE}'")
    assert (await proxy.post(ASK)).status == 400
    provider.play(Turn("Hi."))
    await proxy.post(ASK)
    assert limit_in(provider.seen[-1])


@pytest.mark.parametrize("proof", ["asked for", "written"])
async def test_a_learnt_maximum_gives_way_to_a_longer_reply(proxy, provider, proof):
    proxy.set_policy("[defaults]\ndaily_budget_usd = 1")
    provider.script = lambda seen: rejection() if limit_in(seen) else Turn("Hi.")
    assert (await proxy.post(ASK)).status == 200
    provider.play(Turn("Hi.", output_tokens=5000))
    if proof == "written":
        await proxy.post(ASK)
    await proxy.post(ASK | ({"max_tokens": 128_000} if proof == "asked for" else {}))
    assert 300 < (limit_in(provider.seen[-1]) or 0) < 66_667


async def test_a_client_that_leaves_at_the_finish_reason_has_had_its_step(proxy, provider):
    async def usage_comes_late(seen):
        reply = await seen.open_stream()
        await reply.write(b"".join(seen.events(Turn("Hi."))[:-2]))
        await asyncio.Event().wait()

    proxy.set_policy("[defaults]\nmax_steps = 1")
    provider.script, agent = usage_comes_late, Agent(proxy)
    body, key = agent.body() | {"stream": True}, {"authorization": f"Bearer {KEY}"}
    async with proxy.http.post(proxy.url(PATHS["chat"]), json=body, headers=key) as got:
        await got.content.readuntil(b'"stop"')
    await proxy.idle()
    provider.play(Turn("Hi."))
    agent.history.append({"role": "assistant", "content": "Hi."})
    agent.say("Go on.")
    assert (await agent.step()).status == 403


@pytest.mark.parametrize("other", [("GET", "/input_items", {"data": []}), ("DELETE", "", {"deleted": True})])
async def test_only_its_result_settles_a_background_job(proxy, provider, other):
    done = responses(Turn("Done.", output_tokens=9000), JOB)[0]
    method, ending, body = other
    queued = done | {"status": "queued", "output": [], "usage": None}
    provider.play(*map(web.json_response, [queued, body | {"id": done["id"]}, done]))
    got = await proxy.post(JOB, PATHS["responses"])
    await proxy.http.request(method, proxy.url(f"/v1/responses/{done['id']}{ending}"))
    await proxy.http.get(proxy.url(f"/v1/responses/{done['id']}"))
    assert (await proxy.run(got.trace_id))["output_tokens"] == 9000


async def test_a_background_job_goes_on_when_its_stream_is_left(proxy, provider):
    done, events = responses(Turn("Done.", output_tokens=9000), JOB)

    async def begin(seen):
        await (await seen.open_stream()).write(events[0])
        try:
            await asyncio.Event().wait()
        finally:
            left.set()

    provider.script, left = begin, asyncio.Event()
    async with proxy.http.post(proxy.url(PATHS["responses"]), json=JOB | {"stream": True}) as got:
        await got.content.readany()
    await left.wait()
    provider.play(web.json_response(done))
    await proxy.http.get(proxy.url(f"/v1/responses/{done['id']}"))
    assert (await proxy.run(got.headers["x-loop-guard-trace-id"]))["output_tokens"] == 9000


async def test_two_jobs_with_one_id_are_both_given_up(proxy, provider):
    provider.script = lambda seen: web.json_response({"id": "resp_1", "status": "queued"})
    for _ in range(2):
        await proxy.post(JOB, PATHS["responses"])
    proxy.server.pipeline.give_up_background(2**62)
    assert not proxy.server.pipeline.calls and not proxy.server.pipeline.background


async def test_a_fault_of_ours_in_reading_a_reply_loses_neither_reply_nor_cost(proxy, provider, monkeypatch):
    monkeypatch.setattr("loop_guard.settle.parse_arguments", lambda *_: 1 / 0)
    provider.play(Turn(calls=[("look", {})]))
    got = await proxy.post(ASK)
    assert got.status == 200
    assert [span["cost_usd"] for span in spans(await proxy.run(got.trace_id), "model")] == [0.0006]


COUNTS = {"input_tokens": 100, "output_tokens": 0}
CHAT_COUNTS = {"prompt_tokens": 100, "completion_tokens": 0}
GEMINI_COUNTS = {"usageMetadata": {"promptTokenCount": 100}}
EMPTY_REPLIES = [
    ("anthropic", {"content": [], "stop_reason": "end_turn", "usage": COUNTS}),
    ("anthropic", {"content": [], "stop_reason": "refusal", "usage": COUNTS}),
    ("chat", {"choices": [{"message": {}, "finish_reason": "content_filter"}], "usage": CHAT_COUNTS}),
    ("chat", {"choices": [], "usage": CHAT_COUNTS}),
    ("responses", {"id": "resp_1", "status": "incomplete", "output": [], "usage": COUNTS}),
    ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}} | GEMINI_COUNTS),
    ("gemini", {"candidates": [{"content": {}, "finishReason": "MAX_TOKENS"}]} | GEMINI_COUNTS),
    ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]} | GEMINI_COUNTS),
]


async def test_an_empty_reply_is_relayed_and_its_input_is_charged(proxy, provider):
    for api, body in EMPTY_REPLIES:
        provider.play(web.json_response(body))
        got = await proxy.post(Agent(proxy, api, task=str(body)).body(), PATHS[api])
        (span,) = spans(await proxy.run(got.trace_id), "model")
        assert (got.json, span["cost_usd"], span["usage_estimated"]) == (body, 0.0003, False)


async def test_a_paused_turn_goes_on_in_its_run(proxy, provider):
    """Anthropic's `pause_turn`: the client sends the reply back as the last message."""
    numbers = iter(range(100))
    provider.script = lambda seen: Turn(f"Searching the web, part {next(numbers)}.")
    agent = Agent(proxy, "anthropic")
    for _ in range(3):
        await agent.step()
    agent.say("Thanks.")
    await agent.step()
    assert (await proxy.run(agent.trace_id))["steps"] == 4
