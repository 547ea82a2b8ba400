import shutil
from asyncio import create_subprocess_exec

import pytest
from aiohttp import web

from tests.support.keys import HELLO, ask, chat, new_key
from tests.support.server import KEY

PAGE = "http://localhost:3000"


async def outcome(proxy, headers):
    got = await chat(proxy, headers, upstream="mock")
    return got.json["error"]["code"] if got.status != 200 else "ok"


async def test_off_loopback_every_request_needs_a_key_unless_that_is_turned_off(unstarted, provider):
    proxy = unstarted
    await proxy.start(host="0.0.0.0")
    assert await outcome(proxy, {"authorization": f"Bearer {KEY}"}) == "key_needed"
    for upstream in ("mock", "absent"):
        got = await ask(proxy, "GET", "/v1/models", upstream=upstream)
        assert got.status == 401 and "keys create" in got.error
    assert provider.seen == []
    named = {"host": "guard.example.com"}
    keyed = named | {"x-loop-guard-key": await new_key(proxy)}
    assert await outcome(proxy, keyed) == "ok"
    assert await outcome(proxy, keyed | {"origin": PAGE}) == "web_page"
    proxy.set_policy("[proxy]\nrequire_key = false")
    assert await outcome(proxy, named) == "ok"


async def test_on_loopback_a_key_can_be_required(proxy):
    proxy.set_policy("[proxy]\nrequire_key = true")
    assert await outcome(proxy, {}) == "key_needed"
    assert (
        await outcome(proxy, {"x-loop-guard-key": await new_key(proxy), "host": "guard.example.com"}) == "ok"
    )


async def test_web_pages_and_foreign_names_are_refused(proxy, provider):
    for headers in ({"origin": PAGE}, {"origin": "null"}, {"sec-fetch-site": "cross-site"}):
        assert await outcome(proxy, headers) == "web_page"
    for host in ("rebound.example:4100", "localhost.example", "127.0.0.1.example", "0.0.0.0", "[::1"):
        assert await outcome(proxy, {"host": host}) == "unknown_host"
    got = await ask(proxy, "OPTIONS", "/v1/models", {"origin": PAGE, "access-control-request-method": "GET"})
    assert got.status == 403 and "access-control-allow-origin" not in got.headers
    assert provider.seen == []
    for headers in ({"sec-fetch-mode": "cors"}, {"host": "LOCALHOST:1"}, {"host": "[::1]:4100"}):
        assert await outcome(proxy, headers) == "ok"
    proxy.set_policy('[proxy]\nallowed_hosts = ["Host.Docker.Internal"]')
    assert await outcome(proxy, {"host": "host.docker.internal:4100"}) == "ok"


async def test_an_allowed_page_can_read_every_kind_of_reply(proxy, provider):
    proxy.set_policy('[proxy]\nallowed_origins = ["http://localhost:*"]\nrequire_key = true')
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "x-loop-guard-key"}
    first = await ask(proxy, "OPTIONS", "/v1/chat/completions", {"origin": PAGE} | asking)
    assert (first.status, first.headers["access-control-allow-headers"]) == (204, "x-loop-guard-key")
    assert provider.seen == []

    headers = {
        "origin": PAGE,
        "x-loop-guard-key": await new_key(proxy),
        "cookie": "loop_guard_4101=ours; a=b",
    }
    replies = [first, await chat(proxy, {"origin": PAGE}, upstream="mock")]
    replies += [await proxy.post(HELLO | {"stream": stream}, headers=headers) for stream in (False, True)]
    provider.script = lambda seen: web.Response(
        headers={"Access-Control-Allow-Origin": "https://other.example"}
    )
    replies.append(await ask(proxy, "GET", "/v1/models", headers, "mock"))
    assert [got.status for got in replies] == [204, 401, 200, 200, 200]
    assert [got.headers.getall("access-control-allow-origin") for got in replies] == [[PAGE]] * 5
    assert {seen.request.headers["cookie"] for seen in provider.seen} == {"a=b"}
    assert await outcome(proxy, headers | {"origin": "http://localhost.example:3000"}) == "web_page"


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
async def test_nodes_fetch_is_no_web_page(proxy, provider):
    script = "fetch(process.argv[1], {method: 'POST', body: '{}'}).then(reply => process.exit(+!reply.ok))"
    node = await create_subprocess_exec("node", "-e", script, proxy.url("/v1/tokenize"))
    assert await node.wait() == 0
    assert "sec-fetch-mode" in provider.seen[0].request.headers
