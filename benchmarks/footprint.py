"""Start-up, memory and disk: `python -m benchmarks.footprint [DATA_FOLDER]`.

Give it a folder that `benchmarks.sample_runs` has filled, to time the start on a large store as well.
"""

import asyncio
import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from signal import SIGTERM
from statistics import median
from time import perf_counter

import psutil
import uvloop

from benchmarks.rig import Gateway, coding_run, rig
from collector.database import size_on_disk
from tests.support.replies import Turn
from tests.support.server import COMMAND, MODEL, Proxy

STREAMS = 2000


def help_ms():
    start = perf_counter()
    subprocess.run([*COMMAND, "--help"], check=True, stdout=subprocess.DEVNULL)
    return (perf_counter() - start) * 1000


async def start_and_idle(bench, label, data_dir=None):
    with tempfile.TemporaryDirectory() as folder:
        proxy, times = Proxy(Path(folder), bench.provider, bench.http), []
        if data_dir:
            proxy.data_dir.symlink_to(Path(data_dir).absolute())
        for _ in range(5):
            await proxy.stop(SIGTERM)
            start = perf_counter()
            await proxy.spawn()
            assert (await proxy.api("/healthz")).status == 200
            times.append(perf_counter() - start)
        server = Gateway("", psutil.Process(proxy.process.pid), "")
        await asyncio.sleep(8)
        before = server.cpu_s()
        await asyncio.sleep(20)
        idle = (server.cpu_s() - before) / 20
        print(
            f"{label}: ready in {median(times):.2f} s; idle {server.memory_mib()} MiB, {idle:.2%} of a core"
        )
        await proxy.stop(SIGTERM)


async def after_work(bench):
    async with bench.loop_guard() as gateway:
        for runs in (1, 96):
            for first in range(0, runs, 16):
                at_once = range(min(16, runs - first))
                await asyncio.gather(*(bench.play(gateway, "chat", coding_run("chat")) for _ in at_once))
            await asyncio.sleep(45)
            print(f"At rest after {runs} runs of 40 steps: {gateway.memory_mib()} MiB")


async def open_streams(bench):
    everyone_in, arrived = asyncio.Event(), []

    async def stream(seen):
        reply, events = await seen.open_stream(), seen.events(Turn("Hello there."))
        await reply.write(b"".join(events[:2]))
        await everyone_in.wait()
        await reply.write(b"".join(events[2:]))
        return reply

    async def call(n):
        messages = [{"role": "user", "content": f"{n} " + "word " * 4000}]
        body = {"model": MODEL, "stream": True, "max_tokens": 500, "messages": messages}
        async with bench.post(gateway, json.dumps(body)) as reply:
            await reply.content.readline()
            arrived.append(n)
            if len(arrived) == STREAMS:
                print(f"{STREAMS:,} open streams with 20 KB prompts: {gateway.memory_mib()} MiB")
                everyone_in.set()
            assert (await reply.read()).endswith(b"[DONE]\n\n")

    bench.answer_all_with(stream)
    async with bench.loop_guard() as gateway, asyncio.timeout(120):
        await asyncio.gather(*map(call, range(STREAMS)))


async def storage(bench, steps):
    with tempfile.TemporaryDirectory() as folder:
        proxy = Proxy(Path(folder), bench.provider, bench.http)
        proxy.write_policy('[defaults]\nmax_turn_steps = "none"')
        await proxy.spawn()
        await bench.play(Gateway("", None, proxy.url()), "chat", coding_run("chat", steps))
        await proxy.stop(SIGTERM)
        print(
            f"A run of {steps:,} steps with 4 KB results: {size_on_disk(proxy.data_dir) / 1e6:.1f} MB on disk"
        )


async def main(large_store=None):
    resource.setrlimit(resource.RLIMIT_NOFILE, (4 * STREAMS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    print(f"--help: {median(help_ms() for _ in range(15)):.0f} ms")
    async with rig() as bench:
        await start_and_idle(bench, "Empty store")
        if large_store:
            await start_and_idle(bench, "Large store", large_store)
        await after_work(bench)
        await open_streams(bench)
        for steps in (1, 500, 1000):
            await storage(bench, steps)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
