"""No way of sending or fetching a reply gets a denied call past the tool rules."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from tests.support.agent import PATHS, Agent
from tests.support.people import APPROVE, decide, held, state
from tests.support.replies import WORDINGS, Turn, data
from tests.support.server import MODEL

DENY = '[defaults.tools.refund]\naction = "deny"\n'
REFUND = Turn("Refunding.", [("refund", {"order": 7})])
EVENTS = {"content-type": "text/event-stream"}
STREAM = {"model": MODEL, "max_tokens": 99, "stream": True, "messages": [{"role": "user", "content": "Go."}]}


async def fetch(proxy, path, method="GET", **where):
    async with proxy.http.request(method, proxy.url(path, **where)) as reply:
        return reply.status


@pytest.mark.parametrize(("api", "only_new"), [("chat", False), ("responses", True), ("anthropic", True)])
async def test_a_request_that_lists_no_tools_is_checked(proxy, provider, api, only_new):
    proxy.set_policy(DENY)
    provider.play(Turn(calls=[("look_up", {})]), REFUND)
    got = await Agent(proxy, api, only_new=only_new).loop()
    assert (got.status, len(provider.seen), b"order" in got.body) == (403, 2, False)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_compressed_reply_is_checked_and_arrives_as_the_provider_wrote_it(proxy, provider, stream):
    whole, events = WORDINGS["anthropic"](REFUND, STREAM)
    body = b"".join(events) if stream else json.dumps(whole).encode()
    headers = {"content-encoding": "gzip", "x-request-id": "theirs"} | (EVENTS if stream else {})
    provider.script = lambda seen: web.Response(body=gzip.compress(body), headers=headers)
    proxy.set_policy(APPROVE)
    asking = asyncio.create_task(proxy.post(STREAM | {"stream": stream}, PATHS["anthropic"]))
    await decide(proxy, *await held(proxy), "approve")
    got = await asking
    assert (got.status, got.body, got.headers["x-request-id"]) == (200, body, "theirs")
    proxy.set_policy(DENY)
    assert "denies" in (await proxy.post(STREAM | {"stream": stream}, PATHS["anthropic"])).error


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("headers", [{"content-encoding": "lzma"}, {}], ids=["coding", "shape"])
async def test_a_reply_that_cannot_be_read_is_withheld(proxy, provider, stream, headers):
    proxy.set_policy(DENY)
    provider.script = lambda seen: web.Response(body=b'{"run": "refund"}', headers=headers)
    got = await proxy.post(STREAM | {"stream": stream})
    assert got.status in (403, 502) and "tool rules" in got.error


async def test_a_stream_that_breaks_off_can_be_retried_and_shows_nothing(proxy, provider):
    proxy.set_policy(DENY)
    provider.script = lambda seen: web.Response(body=b"".join(seen.events(REFUND)[:-3]), headers=EVENTS)
    got = await proxy.post(STREAM, PATHS["anthropic"])
    assert (got.status, got.headers["x-should-retry"], b"order" in got.body) == (502, "true", False)


async def test_the_providers_own_error_passes(proxy, provider):
    proxy.set_policy(DENY)
    overloaded = b"event: error\n" + data({"type": "error", "error": {"message": "Overloaded"}})
    provider.script = lambda seen: web.Response(body=overloaded, headers=EVENTS)
    assert (await proxy.post(STREAM, PATHS["anthropic"])).body == overloaded
    provider.script = lambda seen: web.json_response({"error": {"message": "Slow down"}}, status=429)
    assert (await proxy.post(STREAM)).error == "Slow down"


async def test_a_call_after_the_event_that_ends_the_reply_is_checked(proxy, provider):
    async def late(seen):
        reply = await seen.open_stream()
        await reply.write(b"".join(seen.events(Turn("Done."))))
        await proxy.idle()
        await reply.write(seen.events(REFUND)[-1])
        return reply

    proxy.set_policy(DENY)
    provider.script = late
    path = f"/v1beta/models/{MODEL}:streamGenerateContent?alt=sse"
    assert (await proxy.post(Agent(proxy, "gemini").body(), path)).status == 403


async def test_a_compaction_is_checked(proxy, provider):
    proxy.set_policy(DENY)
    provider.script = lambda seen: web.json_response(WORDINGS["responses"](REFUND, seen.json)[0])
    assert "denies" in (await proxy.post(Agent(proxy, "responses").body(), "/v1/responses/compact")).error


async def test_heartbeats_begin_while_the_model_still_writes(proxy, provider):
    go_on = asyncio.Event()

    async def slow(seen):
        reply, events = await seen.open_stream(), seen.events(REFUND)
        await reply.write(b"".join(events[:-1]))
        await go_on.wait()
        await reply.write(events[-1])
        return reply

    proxy.set_policy(DENY)
    provider.script, proxy.server.pipeline.approvals.silence_s = slow, 0.005
    async with proxy.http.post(proxy.url(PATHS["anthropic"]), json=STREAM) as reply:
        assert [await reply.content.readuntil(b"\n\n") for _ in range(2)] == [
            b'event: ping\ndata: {"type":"ping"}\n\n'
        ] * 2
        go_on.set()
        while b"ping" in (event := await reply.content.readuntil(b"\n\n")):
            pass
    assert event.startswith(b"event: error") and b"denies" in event


async def test_a_background_response_is_refused_before_it_is_paid_for(proxy, provider):
    proxy.set_policy(DENY)
    agent = Agent(proxy, "responses", fields={"background": True}, run="job")
    assert "without `background`" in (await agent.step()).error
    assert (provider.seen, await state(proxy, agent.trace_id)) == ([], ("stopped", "tools"))
    agent.fields = {}
    assert (await agent.step()).status == 200


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_withheld_reply_cannot_be_fetched_by_its_id(proxy, provider, api):
    proxy.set_policy(DENY.replace("defaults", "projects.shop"))
    ids = []
    for turn in (Turn("Hello."), REFUND):
        reply = WORDINGS[api](turn, {"model": MODEL})[0]
        provider.script = lambda seen, reply=reply: web.json_response(reply)
        await Agent(proxy, api, project="shop").step()
        ids.append(f"{PATHS[api]}/{reply['id']}")
    passed, withheld = ids
    assert [await fetch(proxy, path, project="shop") for path in (passed, "/v1/models")] == [200, 200]
    ways = [withheld, f"{withheld}/?stream=true", f"{passed}/input_items", PATHS[api]]
    for path in [*ways, "/v1/conversations/conv_1/items"]:
        assert await fetch(proxy, path, project="shop") == 403, path
    assert [await fetch(proxy, path) for path in (withheld, f"{PATHS[api]}/unknown")] == [403, 200]
    assert await fetch(proxy, "/v1/responses/unknown/cancel", "POST", project="shop") == 403
    await proxy.restart()
    assert await fetch(proxy, withheld, project="shop") == 403


async def test_an_action_in_text_is_checked_wherever_it_stands(proxy, provider):
    proxy.set_policy('[defaults.tools.bash]\naction = "deny"\narguments = "rm "')
    provider.play(Turn("```bash\nrm -r x\n```\nand then\n```bash\nls\n```"))
    assert (await Agent(proxy).step()).status == 403
    for tool, status in [("bash", 403), ("search", 200)]:
        tools = [{"type": "function", "function": {"name": tool}}]
        assert (await Agent(proxy, fields={"tools": tools}).step()).status == status


@pytest.mark.parametrize(
    ("text", "status"),
    [("Run this:\n```bash\nrm x\n```", 200), ('```json\n{"name": "bash", "arguments": "rm x"}\n```', 403)],
)
async def test_after_a_proper_call_a_fence_of_code_is_advice(proxy, provider, text, status):
    proxy.set_policy('[defaults.tools.bash]\naction = "deny"\narguments = "rm "')
    provider.play(Turn(calls=[("bash", {"command": "ls"})]), Turn(text))
    tools = [{"type": "function", "function": {"name": "bash"}}]
    assert (await Agent(proxy, fields={"tools": tools}).loop()).status == status
