"""The server's CPU through each front end: `python -m benchmarks.forward`, with the extra `forward`."""

import asyncio
import json
import os
import ssl
import tempfile
from pathlib import Path

import aiohttp
import psutil
import uvloop

from benchmarks.rig import POLICY, Gateway, Rig, coding_run
from tests.support.forward import ForwardedProxy, upstream_authority
from tests.support.provider import scripted_provider
from tests.support.replies import Turn
from tests.support.server import MODEL

AT_ONCE, ROUNDS, EVENTS = 16, 2, 200


async def steps(bench, gateway):
    runs = [list(coding_run("chat")) for _ in range(AT_ONCE)]
    await asyncio.gather(*(bench.play(gateway, "chat", run) for run in runs))
    return sum(map(len, runs))


async def streams(bench, gateway):
    async def answer(seen):
        reply, (first, word, *rest) = await seen.open_stream(), seen.events(Turn("a word"))
        for event in [first, *[word] * (EVENTS - 1 - len(rest)), *rest]:
            await reply.write(event)
            await asyncio.sleep(0.01)
        return reply

    async def stream():
        asked = {
            "model": MODEL,
            "stream": True,
            "messages": [{"role": "user", "content": os.urandom(8).hex()}],
        }
        async with bench.post(gateway, json.dumps(asked)) as reply:
            assert (await reply.read()).endswith(b"[DONE]\n\n")

    bench.answer_all_with(answer)
    return len(await asyncio.gather(*(stream() for _ in range(AT_ONCE))))


async def compare(bench, gateway, sessions, traffic):
    """The front ends take turns on one server. Its store's work ends within each turn."""
    spent_ms = [0.0] * len(sessions)
    for _ in range(ROUNDS):
        for place, bench.http in enumerate(sessions):
            before_s = gateway.cpu_s()
            count = await traffic(bench, gateway)
            await asyncio.sleep(1.5)
            spent_ms[place] += (gateway.cpu_s() - before_s) * 1000 / count / ROUNDS
    return " | ".join(f"{ms:.2f} ms" for ms in spent_ms)


async def main(folder):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    upstream_authority().issue_cert("127.0.0.1").configure_cert(context)
    upstream_authority().cert_pem.write_to_path(folder / "ca.pem")
    async with scripted_provider(context) as provider, aiohttp.ClientSession() as http:
        proxy, bench = ForwardedProxy(folder, provider, http), Rig(provider, http)
        proxy.write_policy(POLICY.format(cut=50_000))
        await proxy.spawn(SSL_CERT_FILE=str(folder / "ca.pem"))
        try:
            gateway = Gateway("loop-guard", psutil.Process(proxy.process.pid), proxy.url())
            await bench.play(gateway, "chat", coding_run("chat", steps=3))
            await asyncio.sleep(2)
            print("| Traffic | Base URL | Forward |\n|---|---|---|")
            for name, traffic in (("A step", steps), (f"A stream of {EVENTS} events", streams)):
                print(
                    f"| {name} | {await compare(bench, gateway, [http, proxy.http], traffic)} |", flush=True
                )
        finally:
            await proxy.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))
