"""How fast the dashboard answers on a large store, and what browsing does to streams.

Run as `python -m benchmarks.dashboard`; docs/dashboard.md has the results.
"""

import argparse
import asyncio
import json
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median, quantiles

import psutil

from benchmarks.sample_runs import Sampler, fill
from collector.store import Store
from tests.support.provider import scripted_provider
from tests.support.server import MODEL, Proxy, client_session

LONG_STEPS = 10_000
GENERAL = """/ /?range=7d /?range=all /?range=all&by=model&project=coding /runs /runs?sort=cost&offset=20000
    /runs?q=tool_7&state=stopped /runs?q=refund&sort=tokens /tools /tools?range=all /approvals /audit
    /policies?project=coding /api/runs /api/runs?limit=1000 /api/overview?range=all /api/tools?range=all
    /api/audit /api/budgets /api/status /api/approvals /api/policies /api/policies/coding /api/openapi.json"""
OF_A_RUN = """/runs/{id} /runs/{id}?view=time /runs/{id}/steps/{step} /runs/{id}/steps/{step}/body
    /runs/{id}/steps/{step}/prompt /api/runs/{id} /api/runs/{id}/steps /api/runs/{id}/strip
    /api/runs/{id}/costs /api/runs/{id}/limits /api/runs/{id}/steps/{step}
    /api/runs/{id}/steps/{step}/prompt /api/runs/{id}/handoff"""


def make_store(data_dir, spans):
    with Store(data_dir) as store:
        fill(store, spans - 2 * LONG_STEPS)
        for group in Sampler(seed=1).run(int(time.time() - 3 * LONG_STEPS) * 1_000_000, LONG_STEPS):
            store.write(group)


async def timed_ms(proxy, path):
    start = time.perf_counter()
    got = await proxy.api(path)
    assert got.status == 200, (path, got.body)
    return (time.perf_counter() - start) * 1000


async def time_routes(proxy, title, paths, rounds):
    """The server's CPU time, over all of its threads, still means something on a busy machine."""
    server, times, cpu_s = psutil.Process(proxy.process.pid), {path: [] for path in paths}, Counter()
    for _ in range(rounds):
        for path in paths:
            cpu_s[path] -= sum(server.cpu_times()[:2])
            times[path].append(await timed_ms(proxy, path))
            cpu_s[path] += sum(server.cpu_times()[:2])
    print(f"\n{title}: median time and mean CPU of {rounds}")
    for path in paths:
        print(f"{median(times[path]):7.0f} ms {cpu_s[path] / rounds * 1000:7.0f} ms  {path}")


async def time_in_browser(proxy, path, rounds):
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, times = await browser.new_page(), []
        await page.goto(f"{proxy.addresses.dashboard_url}/audit?token={proxy.token}")
        for _ in range(rounds):
            await page.goto(proxy.addresses.dashboard_url + path)
            painted = "new Promise(r => requestAnimationFrame(() => setTimeout(() => r(performance.now()))))"
            times.append(await page.evaluate(painted))
    print(f"\n{median(times):7.0f} ms  to load and paint the long run in Chromium")


async def stream_delays_ms(proxy, events=1000):
    """The provider sends the time in an event every 5 ms, and the client notes how old it is."""

    async def script(seen):
        reply = await seen.open_stream()
        for _ in range(events):
            chunk = {"choices": [{"index": 0, "delta": {"content": str(time.perf_counter())}}]}
            await reply.write(f"data: {json.dumps(chunk)}\n\n".encode())
            await asyncio.sleep(0.005)
        await reply.write(b'data:{"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\n')
        return reply

    proxy.provider.script, delays = script, []
    body = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": "Go."}]}
    async with proxy.http.post(proxy.url("/v1/chat/completions"), json=body) as reply:
        assert reply.status == 200, await reply.text()
        async for line in reply.content:
            if line.startswith(b"data: {"):
                sent = float(json.loads(line[6:])["choices"][0]["delta"]["content"])
                delays.append((time.perf_counter() - sent) * 1000)
    p99 = quantiles(delays, n=100)[-1]
    return f"median {median(delays):.1f} ms, p99 {p99:.1f} ms, worst {max(delays):.1f} ms"


async def time_streams(proxy, paths):
    async def browse():
        while True:
            for path in paths:
                await timed_ms(proxy, path)

    print("\nDelay of a streamed event, nobody browsing:", await stream_delays_ms(proxy))
    browsing = asyncio.create_task(browse())
    print("With the heaviest pages loaded back to back:", await stream_delays_ms(proxy))
    assert browsing.cancel(), browsing.exception()


async def measure(folder, rounds):
    async with scripted_provider() as provider, client_session() as http:
        proxy = Proxy(folder, provider, http)
        await proxy.spawn()
        try:
            [usual] = (await proxy.api("/api/runs?limit=1&offset=500")).json["runs"]
            [long] = (await proxy.api("/api/runs?limit=1&sort=steps")).json["runs"]
            await time_routes(proxy, "Over all runs", GENERAL.split(), rounds)
            for run in (usual, long):
                paths = OF_A_RUN.format(id=run["trace_id"], step=run["steps"] - 1).split()
                await time_routes(proxy, f"A run of {run['steps']:,} steps", paths, rounds)
            await time_streams(proxy, [f"/runs/{long['trace_id']}", "/?range=all", "/tools?range=all"])
            if shutil.which("chromium"):
                await time_in_browser(proxy, f"/runs/{long['trace_id']}", rounds)
        finally:
            await proxy.stop(signal.SIGTERM)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="make the store here once, and use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if not (folder / "data").exists():
            make_store(folder / "data", options.spans)
        asyncio.run(measure(folder, options.rounds))
