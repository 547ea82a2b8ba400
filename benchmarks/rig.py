"""What the proxy's benchmarks share: a scripted model, a bare relay and the real server, all on loopback.

`python -m benchmarks.rig PORT UPSTREAM` is the bare relay, which reads nothing and records nothing.
"""

import asyncio
import json
import random
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiohttp import web

from tests.support.agent import PATHS, Agent
from tests.support.provider import scripted_provider
from tests.support.replies import WORDINGS, Turn
from tests.support.server import KEY, MODEL, Proxy

POLICY = "[defaults]\nrun_budget_usd = 1000\ndaily_budget_usd = 100000\nmax_tool_result_chars = {cut}\n"


@dataclass
class Gateway:
    name: str
    process: psutil.Process
    url: str
    model: str = MODEL
    key: str = KEY

    def cpu_s(self):
        return sum(sum(p.cpu_times()[:2]) for p in [self.process, *self.process.children(recursive=True)])

    def memory_mib(self):
        return sum(p.memory_info().rss for p in [self.process, *self.process.children(recursive=True)]) >> 20


@cache
def source_text():
    """Real code as tool output, from the standard library."""
    return "".join(path.read_text() for path in sorted(Path(asyncio.__file__).parent.glob("*.py")))


def excerpt(chars):
    text = source_text() * (1 + chars // len(source_text()))
    start = random.randrange(len(text) - chars)
    return text[start : start + chars]


def coding_run(api, steps=40, result_chars=4000, opening_chars=8000, shift=False, model=MODEL):
    """Request and reply of each step. `shift` moves a cache mark along, as Claude Code does."""
    schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tools = [{"name": f"tool_{n}", "description": "Reads one file. " * 40} for n in range(16)]
    fields = {
        "chat": {
            "tools": [{"type": "function", "function": t | {"parameters": schema}} for t in tools],
            "model": model,
        },
        "responses": {"tools": [t | {"type": "function", "parameters": schema} for t in tools]},
        "anthropic": {"tools": [t | {"input_schema": schema} for t in tools]},
        "gemini": {
            "tools": [{"functionDeclarations": [t | {"parametersJsonSchema": schema} for t in tools]}]
        },
    }[api]
    agent = Agent(None, api, f"{random.random()} {excerpt(opening_chars)}", fields=fields)
    for step in range(steps):
        marked = agent.history[-1]["content"][-1] if shift and step else {}
        marked["cache_control"] = {"type": "ephemeral"}
        request = json.dumps(agent.body()).encode()
        del marked["cache_control"]
        turn = Turn(
            calls=[(f"tool_{step % 16}", {"path": f"src/{random.randbytes(5).hex()}.py"})],
            input_tokens=len(request) // 4,
        )
        reply = WORDINGS[api](turn, {"model": MODEL})[0]
        yield request, json.dumps(reply).encode()
        agent.take(reply)
        agent.answer(excerpt(result_chars))


class Rig:
    """The model answers a request with the reply that was posted for its `user-agent`."""

    def __init__(self, provider, http):
        self.provider, self.http, self._replies = provider, http, {}
        provider.script = self._answer

    async def _answer(self, seen):
        self.provider.seen.clear()
        reply = self._replies.get(seen.request.headers.get("user-agent")) or self._replies["any"]
        return (
            await reply(seen)
            if callable(reply)
            else web.Response(body=reply, content_type="application/json")
        )

    def answer_all_with(self, reply):
        self._replies["any"] = reply

    def post(self, gateway, request, api="chat", name="any"):
        headers = {
            "content-type": "application/json",
            "authorization": f"Bearer {gateway.key}",
            "user-agent": name,
        }
        return self.http.post(gateway.url + PATHS[api], data=request, headers=headers)

    async def play(self, gateway, api, run):
        name = str(id(run))
        for request, self._replies[name] in run:
            async with self.post(gateway, request, api, name) as reply:
                body = await reply.read()
                assert reply.status == 200, body

    @asynccontextmanager
    async def bare_relay(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        process = psutil.Popen(
            [sys.executable, "-m", "benchmarks.rig", str(port), self.provider.url], stdout=subprocess.PIPE
        )
        try:
            await asyncio.to_thread(process.stdout.readline)
            yield Gateway("bare relay", process, f"http://127.0.0.1:{port}")
        finally:
            process.kill()
            process.communicate()

    @asynccontextmanager
    async def loop_guard(self, cut=50_000):
        with tempfile.TemporaryDirectory() as folder:
            proxy = Proxy(Path(folder), self.provider, self.http)
            proxy.write_policy(POLICY.format(cut=cut))
            await proxy.spawn()
            try:
                yield Gateway("loop-guard", psutil.Process(proxy.process.pid), proxy.url())
            finally:
                await proxy.stop()


@asynccontextmanager
async def rig():
    async with (
        scripted_provider() as provider,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        yield Rig(provider, http)


async def _relay(port, upstream):
    async with aiohttp.ClientSession(upstream, connector=aiohttp.TCPConnector(limit=0)) as http:

        async def forward(request):
            headers = {name: request.headers[name] for name in ("user-agent", "content-type")}
            async with http.post(request.path, data=await request.read(), headers=headers) as source:
                if source.content_length is not None:
                    return web.Response(body=await source.read(), content_type=source.content_type)
                reply = web.StreamResponse(headers={"content-type": source.content_type})
                await reply.prepare(request)
                with suppress(ConnectionError):
                    async for chunk in source.content.iter_any():
                        await reply.write(chunk)
                return reply

        app = web.Application(client_max_size=1 << 28)
        app.router.add_post("/{path:.*}", forward)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
        print("ready", flush=True)
        await asyncio.sleep(3600)


if __name__ == "__main__":
    uvloop.run(_relay(int(sys.argv[1]), sys.argv[2]))
