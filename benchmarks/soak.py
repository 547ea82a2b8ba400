"""The real server under a long, unkind load. Linux only; docs/endurance.md has the results."""

import argparse
import asyncio
import signal
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.traffic import POLICY, Traffic, resident_mib
from collector.store import Store

STAGES = 10
FLAT_SHARE = 0.1
"""Caches fill at first. Over the last three stages, memory may grow by this share and no more."""


def sockets(pid):
    return sum(str(path.resolve()).count("socket:") for path in Path(f"/proc/{pid}/fd").iterdir())


async def edit_policy(proxy):
    """Every fourth edit is a bad one."""
    for edit in count():
        await asyncio.sleep(1.5)
        steps = "many" if edit % 4 == 3 else 100 + edit
        proxy.write_policy(f"{POLICY}[defaults]\nmax_steps = {steps}\nmax_run_seconds = {3600 + edit}")


async def soak(calls, seed):
    traffic = Traffic(seed)
    faults, memory = traffic.faults, []
    with tempfile.TemporaryDirectory() as folder:
        async with traffic.proxy_in(folder) as proxy:
            proxy.write_policy(POLICY)
            await proxy.spawn()
            await traffic.budget()
            pid, editor = proxy.process.pid, asyncio.create_task(edit_policy(proxy))
            at_start = sockets(pid)
            for _ in range(STAGES):
                await traffic.drive(calls // STAGES)
                memory.append(resident_mib(pid))
                print(
                    f"{len(traffic.entries):9,} calls {memory[-1]:5.0f} MiB {sockets(pid):4} sockets",
                    flush=True,
                )
            editor.cancel()
            await asyncio.sleep(1)
            spent_nusd, held_nusd = await traffic.budget()
            await proxy.http.close()
            await asyncio.sleep(65)  # pooled connections go after two rounds of 30 s at most
            print(f"Sockets: {at_start} at the start, {sockets(pid)} at rest. Held: ${held_nusd / 1e9}.")
            faults["a socket is left open"] += max(0, sockets(pid) - at_start)
            faults["money is still held"] += held_nusd != 0
            faults["memory still grows"] += memory[-1] > max(memory[:-3]) * (1 + FLAT_SHARE)
            await proxy.stop(signal.SIGTERM)
        log = proxy.log.read_text()
        faults["a traceback in the log"] += log.count("Traceback")
        if "Traceback" in log:
            print(log[log.index("Traceback") :][:3000])
        with Store(proxy.data_dir) as store:
            traffic.audit(store, spent_nusd)
            with store.cursor() as db:
                (edits,) = db.execute("SELECT count(DISTINCT at_us // 500000) FROM audits").fetchone()
        print(f"{edits} policy reloads, {traffic.statuses['tight', 403]:,} runs stopped by their budget")
        faults["the policy never reloaded"] += not edits
    traffic.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=350_000)
    parser.add_argument("--seed", type=int, default=1)
    asyncio.run(soak(**vars(parser.parse_args())))
