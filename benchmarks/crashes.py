"""Kills, a stalled store and a full disk, each under load. Linux only; docs/endurance.md has the results."""

import argparse
import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

from benchmarks.traffic import NO_MISHAPS, POLICY, Traffic, resident_mib
from collector.store import Store
from tests.support.server import COMMAND


async def kill_while_starting(proxy, after_s):
    places = ["--config", proxy.config, "--data-dir", proxy.data_dir, "--port", "0", "--dashboard-port", "0"]
    process = await asyncio.create_subprocess_exec(*COMMAND, "serve", *places, stdout=subprocess.DEVNULL)
    await asyncio.sleep(after_s)
    process.kill()
    await process.wait()


async def kills(folder, rounds=50):
    """The agents go on across each restart. Every third restart is itself killed, while it recovers."""
    traffic = Traffic(1)
    async with traffic.proxy_in(folder) as proxy:
        proxy.write_policy(POLICY)
        await proxy.spawn()
        load = asyncio.create_task(traffic.drive(10**6))
        for round_ in range(rounds):
            await asyncio.sleep(traffic.dice.uniform(0.2, 2))
            await proxy.stop(signal.SIGKILL)
            began = time.monotonic()
            await proxy.spawn()
            if round_ % 3 == 0:
                await proxy.stop(signal.SIGKILL)
                await kill_while_starting(proxy, (time.monotonic() - began) * traffic.dice.uniform(0.4, 1))
                await proxy.spawn()
        traffic.faults["the agents ended early"] += load.done()
        load.cancel()
        await close_books(traffic)
    return traffic


async def stall(folder):
    """The thread that writes to DuckDB stands still for 8,000 calls with results of 50 KB."""
    traffic, moving = Traffic(2, projects=("default",)), threading.Event()
    traffic.result_lines = [2000]
    async with traffic.proxy_in(folder) as proxy:
        proxy.write_policy(POLICY)
        await proxy.start()
        await traffic.drive(2000)
        store, before_mib = proxy.server.store, resident_mib(os.getpid())
        store.subscribe(lambda records: moving.wait())
        try:
            began = time.monotonic()
            await traffic.drive(8000)
            grown_mib, backlog = resident_mib(os.getpid()) - before_mib, store.health().backlog_bytes
            print(
                f"Stalled for {time.monotonic() - began:.0f} s: {backlog >> 20} MiB in the journal,", end=" "
            )
            print(f"memory {grown_mib:+.0f} MiB with the agents' own")
            await asyncio.sleep(max(0, began + 20 - time.monotonic()))
            shown = (await proxy.api("/api/status")).json["recording_error"]
            print(f"Shown: {shown}")
        finally:
            moving.set()
        traffic.faults["the stall is not shown"] += not shown
        traffic.faults["memory grew with the backlog"] += grown_mib > (backlog >> 20) / 3
        await close_books(traffic)
    return traffic


async def full_disk(folder):
    """Mounts a small tmpfs, which takes root. The second time, the server is killed with the disk full."""
    traffic = Traffic(3, NO_MISHAPS, ("default", "tight"))
    disk, faults = f"{folder}/data", traffic.faults
    os.mkdir(disk)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], check=True)
    try:
        async with traffic.proxy_in(folder) as proxy:
            proxy.write_policy(POLICY.replace("[total]\nmonthly_budget_usd = 1000000", ""))
            await proxy.spawn()
            for killed in (False, True):
                await fill_under_load(traffic, disk, ("tight",) if killed else ("default", "tight"))
                if killed:
                    traffic.killed_when_full = True
                    await proxy.stop(signal.SIGKILL)
                    with suppress(AssertionError):  # it may refuse to start, but must harm nothing
                        await proxy.spawn()
                    print("Started on the full disk:", proxy.log.read_text().splitlines()[-1])
                    await proxy.stop(signal.SIGKILL)
                os.remove(f"{disk}/ballast")
                await (proxy.spawn() if killed else asyncio.sleep(5))
                faults["it does not recover by itself"] += bool(await recording_error(proxy))
                traffic.statuses.clear()
                await traffic.drive(1000)
                faults["refused although there is room"] += traffic.statuses["tight", 503]
            proxy.write_policy(POLICY)
            await asyncio.sleep(2)
            await close_books(traffic)
    finally:
        subprocess.run(["umount", disk], check=True)
    return traffic


async def fill_under_load(traffic, disk, projects):
    traffic.projects, faults, statuses = projects, traffic.faults, traffic.statuses
    await traffic.drive(2000)
    with open(f"{disk}/ballast", "wb", buffering=0) as ballast:
        load = asyncio.create_task(traffic.drive(3000))
        await asyncio.sleep(0.2)
        while not load.done():  # also takes what the store gives back
            with suppress(OSError):
                ballast.write(bytes(shutil.disk_usage(disk).free))
            await asyncio.sleep(0.05)
    statuses.clear()
    for project in projects:
        traffic.projects = (project,)
        await traffic.drive(1000)
    traffic.projects = projects
    status = (await traffic.proxy.api("/api/status")).json
    print(f"Full: {dict(statuses)}, {status['records_lost']:,} lost. Shown: {status['recording_error']}")
    faults["a call under a budget went through"] += statuses["tight", 200]
    faults["a call under no budget was refused"] += (
        1000 - statuses["default", 200] if len(projects) > 1 else 0
    )
    faults["the fault is not shown"] += not (status["recording_error"] and status["records_lost"])
    faults["the list of runs does not open"] += (await traffic.proxy.api("/api/runs")).status != 200


async def recording_error(proxy):
    return (await proxy.api("/api/status")).json["recording_error"]


async def close_books(traffic):
    proxy = traffic.proxy
    await asyncio.sleep(1)
    spent_nusd, held_nusd = await traffic.budget()
    traffic.faults["money is still held"] += held_nusd != 0
    await proxy.stop(signal.SIGTERM)
    if proxy.process and "Traceback" in (log := proxy.log.read_text()):
        print(log[log.index("Traceback") :][:3000])
        traffic.faults["a traceback in the log"] += log.count("Traceback")
    with Store(proxy.data_dir) as store:
        traffic.audit(store, spent_nusd)


if __name__ == "__main__":
    trials = {"kills": kills, "stall": stall, "full-disk": full_disk}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(trials[parser.parse_args().trial](scratch)).finish()
