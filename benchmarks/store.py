"""What the store costs. Run as `python -m benchmarks.store step|large`; docs/store.md has the results."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.sample_runs import Sampler
from collector.store import Store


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
    print(
        f"{rate} steps/s: {total * each:.0f} us a step ({served * each:.0f} before the closing checkpoint, "
        f"{(caller - idle) * each:.0f} on the caller's thread), "
        f"{store.health().size_bytes // len(steps)} bytes a step"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["step", "large"])
    parser.add_argument("--rate", type=int, default=1500, help="steps a second")
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        step_cost(Path(folder), options.rate, options.seconds)
