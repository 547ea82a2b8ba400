"""What a step costs in a cluster, beside a single process: `python -m benchmarks.cluster`."""

import asyncio
import tempfile
from pathlib import Path

import psutil
import uvloop

from benchmarks.rig import POLICY, Gateway, coding_run, rig
from tests.support.cluster import unstarted_cluster

STEPS = 40


async def play(bench, gateways, run):
    """Each step lands on the other proxy, so that every one has something to catch up on."""
    for number, step in enumerate(run):
        await bench.play(gateways[number % len(gateways)], "chat", [step])


async def measure(bench, alone, cluster, at_once, rounds):
    nodes = [Gateway("proxy", psutil.Process(node.process.pid), node.url()) for node in cluster.nodes]
    others = [Gateway("", psutil.Process(part.process.pid), "") for part in (cluster, cluster.redis)]
    parts = [alone, *nodes, *others]
    for gateways in ([alone], nodes):
        await play(bench, gateways, list(coding_run("chat", steps=4)))
    await asyncio.sleep(1.5)
    before, memory = [part.cpu_s() for part in parts], await used_bytes(cluster)
    for _ in range(rounds):
        runs = [list(coding_run("chat", steps=STEPS)) for _ in range(at_once)]
        for gateways in ([alone], nodes):
            await asyncio.gather(*[play(bench, gateways, run) for run in runs])
    await asyncio.sleep(1.5)
    steps = rounds * at_once * STEPS
    single, a, b, hub, redis = [(p.cpu_s() - s) * 1000 / steps for p, s in zip(parts, before, strict=True)]
    kept_kb = (await used_bytes(cluster) - memory) / steps / 1000
    figures = " | ".join(f"{ms:.2f} ms" for ms in (single, a + b, hub, redis))
    print(f"| {at_once} | {figures} | {1000 / redis:,.0f} | {kept_kb:.1f} KB |", flush=True)


async def used_bytes(cluster):
    return (await cluster.redis.client.info("memory"))["used_memory_dataset"]


async def main():
    print("| Agents at once | Single process | Proxies | Hub | Redis | Steps a second of Redis CPU | Kept |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        async with (
            rig() as bench,
            bench.loop_guard() as alone,
            unstarted_cluster(Path(folder), bench.provider, bench.http, lease_s=15) as cluster,
        ):
            cluster.write_policy(POLICY.format(cut=50_000))
            await asyncio.gather(cluster.spawn(), *[node.spawn() for node in cluster.nodes])
            for at_once, rounds in ((16, 3), (64, 1)):
                await measure(bench, alone, cluster, at_once, rounds)


if __name__ == "__main__":
    uvloop.run(main())
