"""Tries the limits of the proxy's port on a real server, under a cap on its memory and time. Linux only.

python -m benchmarks.limits [CASE...]
"""

import asyncio
import gzip
import json
import re
import resource
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import aiohttp
import psutil

from tests.support.provider import scripted_provider
from tests.support.replies import Turn
from tests.support.server import Proxy

MIB = 1 << 20
CAP_BYTES, CAP_S = 2560 * MIB, 120
USER = b'{"role":"user","content":"%d"}'
TOOL = b'{"type":"function","function":{"name":"t%d","parameters":%%s}}'


def many(template, count):
    return b",".join(template % n for n in range(count))


def chat(messages=USER % 0, tools=b"", more=b""):
    return b'{"model":"mock-model","messages":[%s],"tools":[%s]%s}' % (messages, tools, more)


def text(size_bytes):
    return chat(b'{"role":"user","content":"%s"}' % (b"word " * (size_bytes // 5)))


def doubling_schema():
    defs = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    return json.dumps({"$ref": "#/$defs/d0", "$defs": defs | {"d40": {}}}).encode()


async def once(make_body, proxy, headers=None):
    return [(await proxy.post(make_body(), headers=headers)).status]


async def endless_event(proxy):
    async def script(seen):
        reply = await seen.open_stream()
        await reply.write(b"data: ")
        for _ in range(200):
            await reply.write(b"x" * MIB)
        return reply

    proxy.provider.script = script
    try:
        return await once(lambda: chat(more=b',"stream":true'), proxy)
    except aiohttp.ClientPayloadError:
        return ["ended"]


async def unfinished_bodies(proxy):
    async def pieces():
        for _ in range(100):
            yield b" " * MIB
        await asyncio.Event().wait()

    async def send():
        async with proxy.http.post(proxy.url("/v1/chat/completions"), data=pieces()) as reply:
            return reply.status

    return await asyncio.gather(*(send() for _ in range(30)))


async def distinct(header, count, proxy):
    async def send(numbers):
        named = (({"x-loop-guard-run": "one"} | {header: f"n{n}"}, chat(USER % n)) for n in numbers)
        return [(await proxy.post(body, headers=headers)).status for headers, body in named]

    parts = await asyncio.gather(*(send(range(first, count, 8)) for first in range(8)))
    return [status for part in parts for status in part]


BODIES = {
    "100 MiB of text": lambda: text(100 * MIB),
    "129 MiB": lambda: text(129 * MIB),
    "nested a million deep": lambda: chat(b"[" * MIB + b"]" * MIB),
    "100,000 messages": lambda: chat(many(USER, 100_000)),
    "a million messages": lambda: chat(many(USER, 1_000_000)),
    "20 million values": lambda: chat(b"0," * 20_000_000 + b"0"),
    "2 million values and a NaN": lambda: chat(b"0," * 1_990_000 + b"NaN"),
    "200,000 tools": lambda: chat(tools=many(TOOL, 200_000).replace(b"%s", b"{}")),
    "300,000 properties": lambda: chat(
        tools=TOOL % 0 % (b'{"properties":{%s}}' % many(b'"p%d":{"pattern":"a+"}', 300_000))
    ),
    "references that double 40 times": lambda: chat(tools=TOOL % 0 % doubling_schema()),
}
CASES = {name: partial(once, make_body) for name, make_body in BODIES.items()} | {
    "1 GiB once inflated": partial(
        once, lambda: gzip.compress(b" " * MIB) * 1024, headers={"content-encoding": "gzip"}
    ),
    "an endless event": endless_event,
    "30 unfinished bodies of 100 MiB": unfinished_bodies,
    "30,000 runs": partial(distinct, "x-loop-guard-run", 30_000),
    "30,000 projects": partial(distinct, "x-loop-guard-project", 30_000),
    "3,000 agents in a run": partial(distinct, "x-loop-guard-agent", 3000),
}


async def measure(name, folder):
    async with scripted_provider() as provider, aiohttp.ClientSession() as http:
        provider.script = lambda seen: provider.seen.clear() or Turn(calls=[("t0", {})])
        proxy = Proxy(folder, provider, http)
        proxy.write_policy("[defaults]\ndaily_budget_usd = 100_000")
        await proxy.spawn()
        try:
            server = psutil.Process(proxy.process.pid)
            server.rlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
            await proxy.post(chat())
            before_s, before_bytes = sum(server.cpu_times()[:2]), server.memory_info().rss
            async with asyncio.timeout(CAP_S):
                answers = Counter(await CASES[name](proxy))
            cpu_s = sum(server.cpu_times()[:2]) - before_s
            peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
        finally:
            await proxy.stop()
    print(
        f"| {name} | {dict(answers)} | {cpu_s:.2f} | {(peak_kib * 1024 - before_bytes) / MIB:,.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(measure(name, Path(folder)))
