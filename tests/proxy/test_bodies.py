import asyncio
import gzip
import json
from contextlib import closing

from yarl import URL

from proxy import bodies, listeners
from tests.support.keys import HELLO
from tests.support.replies import Turn
from tests.support.server import until

HEAD = b"POST /mock/v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n"


async def answer_to(proxy, start, until_bytes=None):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.addresses.proxy_url).port)
    with closing(writer):
        writer.write(start)
        async with asyncio.timeout(20):
            return await (reader.readuntil(until_bytes) if until_bytes else reader.read())


async def test_a_body_that_stops_arriving_is_refused(proxy, provider, monkeypatch):
    monkeypatch.setattr(bodies, "STRETCH_S", 0.05)
    for rest in (b"Content-Length: 100\r\n\r\n{", b"Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n"):
        answer = await answer_to(proxy, HEAD + rest, b"}}")
        assert answer.startswith(b"HTTP/1.1 408") and b"too slowly" in answer
    assert provider.seen == []


async def test_a_connection_whose_headers_never_end_is_closed(unstarted, monkeypatch):
    monkeypatch.setattr(listeners, "SILENT_CONNECTION_S", 0.05)
    await unstarted.start()
    assert await answer_to(unstarted, HEAD) == b""


async def test_a_body_too_large_is_refused_by_its_length_or_as_it_comes(proxy, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_REQUEST_BYTES", 1000)
    for rest in (b"Content-Length: 1001\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\nfff\r\n" + b" " * 1001):
        assert (await answer_to(proxy, HEAD + rest, b"}}")).startswith(b"HTTP/1.1 413")


async def test_large_bodies_share_a_limit_that_small_ones_do_not_feel(proxy, provider, monkeypatch):
    async def slow(seen):
        if len(seen.body) > 1000:
            await done.wait()
        return Turn("Done.")

    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 2 << 20)
    large, done, provider.script = json.dumps(HELLO).encode() + b" " * (3 << 19), asyncio.Event(), slow
    first = asyncio.create_task(proxy.post(large))
    await until(lambda: provider.seen)
    for body, headers in ((large, {}), (gzip.compress(large), {"content-encoding": "gzip"})):
        got = await proxy.post(body, headers=headers)
        assert (got.status, got.headers["x-should-retry"]) == (503, "true")
    assert (await proxy.post(HELLO)).status == 200
    done.set()
    assert (await first).status == 200
    assert (await proxy.post(large)).status == 200
