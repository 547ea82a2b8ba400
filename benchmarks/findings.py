"""How often each finding fires on recorded runs, and what the findings cost a step. Offline.

    python -m benchmarks.findings [trajectories] [exchanges] [cpu] [--samples RULE]

The recordings go through the real engine, with the guards off so that every run is seen whole.
"""

import argparse
import gzip
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

from benchmarks.loops import CORPUS
from loop_guard import findings
from loop_guard.config.upstreams import upstream_at
from loop_guard.records import Finding
from proxy.wire.base import UnreadableError
from tests.support.offline import Offline

POLICY = '[defaults]\nno_progress = "off"\nmax_turn_steps = "none"\n[prices.m]\ninput = 3\noutput = 15\n'
CHAT = "/v1/chat/completions"
RULES = [rule.__name__.rpartition(".")[2] for rule in findings.RULES]
Replayed = Iterator[tuple[str, str, list[Finding]]]
"""Group, name and findings of each run."""


def rows(name: str) -> list[Any]:
    with gzip.open(CORPUS / f"{name}.jsonl.gz", "rt") as lines:
        return list(map(json.loads, lines))


def play(offline: Offline, run: str, messages: list[Any], **fields: Any) -> None:
    """Transcripts have no usage, so a token is taken to be four characters."""
    chars = 0
    for at, message in enumerate(messages):
        size = len(json.dumps(message))
        if message["role"] == "assistant":
            finish = "tool_calls" if message.get("tool_calls") else "stop"
            answer = {
                "choices": [{"message": message, "finish_reason": finish}],
                "usage": {"prompt_tokens": chars // 4, "completion_tokens": size // 4},
            }
            offline.call(CHAT, {"model": "m", "messages": messages[:at], **fields}, answer, run)
        chars += size


def trajectories() -> Replayed:
    for number, row in enumerate(rows("trajectories")):
        if row["success"] is not None:
            offline = Offline(POLICY)
            play(offline, "run", row["messages"])
            group = "successful" if row["success"] else "failed"
            yield group, f"{row['suite']} line {number + 1}", offline.findings()


def exchanges() -> Replayed:
    cassettes = defaultdict(list)
    for row in rows("exchanges"):
        cassettes[row["cassette"]].append(row)
    for name, calls in cassettes.items():
        offline = Offline(POLICY)
        for row in sorted(calls, key=lambda row: row["seq"]):
            path, upstream = row["path"].partition("?")[0], upstream_at(f"https://{row['host']}")
            try:
                offline.call(path, row["request"], row["response_body"], "", row["status"], upstream)
            except UnreadableError:
                continue
        yield "cassettes", name, offline.findings()


def report(replayed: Replayed, sampled: list[str]) -> None:
    runs, fired, samples = Counter[str](), Counter[tuple[str, str]](), []
    for group, name, found in replayed:
        runs[group] += 1
        for rule, first in {finding.rule: finding for finding in reversed(found)}.items():
            fired[group, rule] += 1
            if rule in sampled:
                samples.append(
                    f"{rule}, {group}, {name}, step {first.step}: {first.message} {first.excerpt!r}"
                )
    print(f"{'':22}" + "".join(f"{f'{count:,} {group}':>20}" for group, count in runs.items()))
    for rule in RULES:
        cells = (f"{fired[group, rule]} ({fired[group, rule] / count:.1%})" for group, count in runs.items())
        print(f"{rule:22}" + "".join(f"{cell:>20}" for cell in cells))
    print(*sorted(samples), sep="\n")


def cpu(runs: int = 30, steps: int = 40) -> None:
    """A healthy coding run: 16 tools, a long system prompt, and 4 KB more on each step."""
    spent_ns, schema = [0], {"type": "object", "properties": {"path": {"type": "string"}}}
    functions = [
        {"name": f"tool_{i}", "description": "Reads. " * 90, "parameters": schema} for i in range(16)
    ]

    def timed(function: Any) -> Any:
        def call(*arguments: Any) -> None:
            start = time.perf_counter_ns()
            function(*arguments)
            spent_ns[0] += time.perf_counter_ns() - start

        return call

    offline, per_step_us = Offline(POLICY), []
    with patch.multiple(findings, arrived=timed(findings.arrived), ended=timed(findings.ended)):
        for run in range(runs):
            messages = [
                {"role": "system", "content": "Work well. " * 700},
                {"role": "user", "content": "Fix it."},
            ]
            for step in range(steps):
                asked = {"name": f"tool_{step % 16}", "arguments": json.dumps({"path": f"{step}.py"})}
                call = {"id": f"call_{run}_{step}", "type": "function", "function": asked}
                text = " ".join(random.choices(["import", "return", "value", "self", "index"], k=600))
                messages.append({"role": "assistant", "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})
            spent_ns[0] = 0
            play(offline, str(run), messages, tools=[{"type": "function", "function": f} for f in functions])
            per_step_us.append(spent_ns[0] / steps / 1000)
    median = sorted(per_step_us)[runs // 2]
    print(f"All rules: {median:.1f} microseconds a step (median run), {len(offline.findings())} findings")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["trajectories", "exchanges", "cpu"])
    parser.add_argument("--samples", action="append", default=[], choices=RULES, metavar="RULE")
    options = parser.parse_args()
    for part in (trajectories, exchanges):
        if part.__name__ in options.parts:
            report(part(), options.samples)
    if "cpu" in options.parts:
        cpu()
