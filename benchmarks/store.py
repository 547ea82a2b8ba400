"""What the store costs. Run as `python -m benchmarks.store step|large`; docs/store.md has the results."""

import argparse
import multiprocessing
import os
import resource
import signal
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.sample_runs import Sampler, fill
from collector.copies import compact
from collector.store import Store
from loop_guard.config.schema import Retention


def interleaved_steps(steps, at_once=16):
    """Each step is a CallStarted, then a ModelSpan, a ToolSpan and contents of 4 KB and 0.2 KB."""
    sampler, made = Sampler(result_chars=3700), []
    while len(made) < steps:
        runs = [list(sampler.run(time.time_ns() // 1000)) for _ in range(at_once)]
        made += [run[index : index + 2] for index in range(0, 80, 2) for run in runs]
    return made[:steps]


def step_cost(data_dir, rate, seconds):
    """Process CPU for each step, through to the last checkpoint, less that of the same loop with no store."""
    steps, burst = interleaved_steps(int(rate * seconds)), max(rate // 100, 1)

    def play(write):
        start, cpu, thread_cpu = time.monotonic(), time.process_time(), time.thread_time()
        for index, groups in enumerate(steps):
            if index % burst == 0:
                time.sleep(max(start + index / rate - time.monotonic(), 0))
            for group in groups:
                write(group)
        return cpu, time.thread_time() - thread_cpu

    _, idle = play(len)
    with Store(data_dir) as store:
        cpu, caller = play(store.write)
        store.flush()
        served = time.process_time() - cpu - idle
    total, each = time.process_time() - cpu - idle, 1e6 / len(steps)
    before, after = (size // len(steps) for size in compact(data_dir))
    print(
        f"{rate} steps/s: {total * each:.0f} us a step ({served * each:.0f} before the closing checkpoint, "
        f"{(caller - idle) * each:.0f} on the caller's thread), "
        f"{before} bytes a step, {after} after compact"
    )


@contextmanager
def timed(label):
    wall, cpu = time.monotonic(), time.process_time()
    yield
    wall, cpu = time.monotonic() - wall, time.process_time() - cpu
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        f"{label:32} {wall * 1000:8.0f} ms {cpu * 1000:8.0f} ms CPU   peak so far {peak_mib} MiB", flush=True
    )


def fill_and_die(data_dir, spans):
    with timed(f"write {spans:,} spans"):
        store = Store(data_dir)
        fill(store, spans)
    for group in Sampler(seed=1).run(time.time_ns() // 1000):
        store.write(group)
    os.kill(os.getpid(), signal.SIGKILL)


def large_store(data_dir, spans):
    child = multiprocessing.Process(target=fill_and_die, args=(data_dir, spans))
    child.start()
    child.join()
    with timed("open after kill -9"):
        store = Store(data_dir)
    with timed("load the filters"):
        while store.may_have_run("absent") or store.may_have_links([0]):
            time.sleep(0.01)
    with store.cursor() as db:
        assert (
            db.execute("SELECT sum(nusd) FROM spend EXCEPT SELECT sum(cost_nusd) FROM runs").fetchall() == []
        )
        [(trace_id, links, key)] = db.execute(
            "SELECT trace_id, links, reply_key FROM model_spans LIMIT 1 OFFSET ?", [spans // 4]
        ).fetchall()
    print(f"{store.health().size_bytes / 1e6:.0f} MB on disk")
    for name, work in {
        "100,000 misses in memory": lambda: [store.may_have_links((n, -n, ~n)) for n in range(100_000)],
        "find_runs": lambda: store.find_runs(links),
        "load_run": lambda: store.load_run(trace_id),
        "load_messages": lambda: store.load_messages([key]),
        "delete_run": lambda: store.delete_run(trace_id),
        "backup": lambda: store.backup(data_dir / "backup.duckdb"),
        "prune with nothing due": lambda: store.prune(Retention(span_days=99, max_content_mb=10**6), 0),
        "prune every run's spans": lambda: store.prune(Retention(max_spans=1), time.time_ns() // 1000),
    }.items():
        with timed(name):
            work()
    store.close()
    with timed("compact"):
        print("{:,} to {:,} bytes".format(*compact(data_dir)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["step", "large"])
    parser.add_argument("--rate", type=int, default=1500, help="steps a second")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--spans", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.what == "step":
            step_cost(Path(folder), options.rate, options.seconds)
        else:
            large_store(Path(folder), options.spans)
