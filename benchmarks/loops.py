"""The no-progress rule on recorded agent runs, beside the rules that agents ship. Offline.

    python benchmarks/loops.py [TRAJECTORIES.jsonl.gz]

Each line of the file is a run: `suite`, `success`, `meta.task` and `messages` in Chat Completions form.
"""

import argparse
import gzip
import itertools
import json
import os
import random
import statistics
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from loop_guard.progress import Progress, mark
from loop_guard.progress.marks import LAYOUT, TROUBLED
from loop_guard.progress.score import RULE, Rule
from loop_guard.records import ToolSpan
from loop_guard.text_actions import confirms, find_actions

CORPUS = Path(os.environ.get("LOOP_GUARD_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))
MOST_FALSE_STOPS, LEAST_CAUGHT, LEAST_SAVED = 0.005, 1.15, 2.0
GRID = {"repeat": (22, 28, 34), "same_error": (17, 21, 26), "recheck": (5, 10), "fade": (0.9, 0.97)}


@dataclass
class Step:
    text: str
    calls: list[tuple[str, str]]
    results: list[str]
    said: str | None
    """The user message that comes next, if one does."""
    input_chars: int
    spans: tuple[ToolSpan, ...] = ()


@dataclass
class Run:
    suite: str
    task: str
    succeeded: bool
    in_text: bool
    steps: list[Step]

    @property
    def half(self) -> str:
        return "AB"[zlib.crc32(self.task.encode()) % 2]


Judge = Callable[[Run], int]
"""How many of a run's model calls are let through."""


def read_runs(path: Path) -> list[Run]:
    with gzip.open(path, "rt") as lines:
        rows = [row for row in map(json.loads, lines) if row["success"] is not None]
    runs = []
    for row in rows:
        steps: list[Step] = []
        chars = 0
        for message in row["messages"]:
            text = message["content"] or ""
            calls = [
                (c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or ()
            ]
            if message["role"] == "assistant":
                steps.append(Step(text, calls, [], None, chars))
            elif steps and message["role"] == "tool":
                steps[-1].results.append(text)
            elif steps and message["role"] == "user":
                steps[-1].said = text
            chars += len(text) + sum(len(name) + len(arguments) for name, arguments in calls)
        in_text = row["meta"].get("format") == "text-mapped"
        runs.append(Run(row["suite"], row["meta"]["task"], row["success"], in_text, marked(steps)))
    return runs


def marked(steps: list[Step]) -> list[Step]:
    for number, step in enumerate(steps, 1):
        for (name, arguments), result in zip(step.calls, step.results, strict=False):
            span = ToolSpan("", "", 0, step=number, siblings=len(step.results), name=name)
            span.mark, span.failed = mark(name, arguments, result, False)
            step.spans += (span,)
    return steps


def as_text(run: Run) -> Run:
    """The run as its agent wrote it: commands in code fences, results as user messages."""
    steps, known = [], False
    for step in run.steps:
        text = step.text + "".join(f"\n\n```bash\n{json.loads(a)['command']}\n```" for _, a in step.calls)
        said = step.results[0] if step.results else step.said
        actions = [(action.name, action.arguments) for action in find_actions(text)]
        if actions and said is not None and confirms(text, said, 0.1, known, False):
            known = True
            steps.append(Step(text, actions, [said] * len(actions), None, step.input_chars))
        else:
            steps.append(Step(text, [], [], said, step.input_chars))
    return replace(run, steps=marked(steps))


def ours(run: Run, rule: Rule = RULE, strict: bool = False) -> int:
    progress = Progress(rule)
    for number, step in enumerate(run.steps, 1):
        for span in step.spans:
            progress.observe(span, False)
        if step.said is not None:
            progress.reset()
        if progress.stuck(strict):
            return number
    return len(run.steps)


def by_recent_steps(is_loop: Callable[[list[Step]], bool], run: Run) -> int:
    start = 0
    for number, step in enumerate(run.steps, 1):
        if step.calls and is_loop(run.steps[max(start, number - 6) : number]):
            return number
        if not step.calls or step.said is not None:
            start = number
    return len(run.steps)


def periodic(values: list[object], length: int, period: int = 1) -> bool:
    last = values[-length:]
    return len(last) == length and last[period:] == last[:-period]


def speaks_of_error(span: ToolSpan) -> bool:
    return bool(LAYOUT.unpack(span.mark)[1] & TROUBLED)


def gemini_cli_style(recent: list[Step]) -> bool:
    return periodic([step.calls for step in recent], 5)


def openhands_style(recent: list[Step]) -> bool:
    """Four equal calls and results, three equal calls that fail, or two steps in turn three times."""
    whole: list[object] = [(step.calls, step.results) for step in recent]
    failing = all(step.spans and all(map(speaks_of_error, step.spans)) for step in recent[-3:])
    same_calls = periodic([step.calls for step in recent], 3)
    return periodic(whole, 4) or (failing and same_calls) or periodic(whole, 6, period=2)


PEER = partial(by_recent_steps, openhands_style)
JUDGES: dict[str, Judge] = {
    "loop-guard": ours,
    "OpenHands-style": PEER,
    "Gemini CLI-style": partial(by_recent_steps, gemini_cli_style),
    "strict": partial(ours, strict=True),
}


def tally(runs: Iterable[Run], judge: Judge) -> Counter[str]:
    counts: Counter[str] = Counter()
    for run in runs:
        kind, allowed = "good" if run.succeeded else "bad", judge(run)
        counts[kind] += 1
        counts[f"{kind} stopped"] += allowed < len(run.steps)
        counts[f"{kind} input"] += sum(step.input_chars for step in run.steps)
        counts[f"{kind} saved"] += sum(step.input_chars for step in run.steps[allowed:])
    return counts


def show(label: str, runs: list[Run], judge: Judge) -> None:
    n = tally(runs, judge)
    print(
        f"  {label:34} stops {n['good stopped']:3} of {n['good']:4} successful, "
        f"{n['bad stopped']:3} of {n['bad']:4} failed; saves {n['bad saved'] / max(1, n['bad input']):5.1%}"
    )


def tuned_on(runs: list[Run]) -> dict[str, float]:
    """The point of `GRID` that saves most within the allowance for false stops."""

    def merit(point: dict[str, float]) -> tuple[float, int]:
        n = tally(runs, partial(ours, rule=msgspec.structs.replace(RULE, **point)))
        return -max(n["good stopped"] / n["good"], MOST_FALSE_STOPS), n["bad saved"]

    return max(
        (dict(zip(GRID, values, strict=True)) for values in itertools.product(*GRID.values())), key=merit
    )


def resample(runs: list[Run], draws: int = 1000) -> None:
    """How often the targets hold on a set of tasks two thirds the size, drawn with replacement."""
    tasks = defaultdict(list)
    for run in runs:
        tasks[run.task].append(run)
    pairs = [(tally(group, ours), tally(group, PEER)) for group in tasks.values()]
    rows = [
        (a["good"], a["good stopped"], a["bad stopped"], b["bad stopped"], a["bad saved"], b["bad saved"])
        for a, b in pairs
    ]
    dice, held, ratios = random.Random(0), Counter[str](), []
    for _ in range(draws):
        drawn = dice.choices(rows, k=len(rows) * 2 // 3)
        good, stopped, caught, peer_caught, saved, peer_saved = map(sum, zip(*drawn, strict=True))
        targets = {
            "false stops": stopped <= MOST_FALSE_STOPS * good,
            "caught": caught >= LEAST_CAUGHT * peer_caught,
            "saved": saved >= LEAST_SAVED * peer_saved,
        }
        held.update({**targets, "all": all(targets.values())})
        ratios.append(saved / peer_saved)
    ratios.sort()
    print("  targets hold:", ", ".join(f"{name} {count / draws:.0%}" for name, count in held.items()))
    print(f"  input saved, 5th to 95th percentile: {ratios[draws // 20]:.1f}x to {ratios[-draws // 20]:.1f}x")


def mark_us(runs: list[Run], chars: int = 4000) -> float:
    results = [r[:chars] for run in runs for step in run.steps for r in step.results if len(r) >= chars]
    rounds_s = []
    for _ in range(9):
        start = time.process_time()
        for result in results:
            mark("read_file", '{"path": "src/shop/cart.py"}', result, False)
        rounds_s.append(time.process_time() - start)
    return statistics.median(rounds_s) / len(results) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=CORPUS / "trajectories.jsonl.gz")
    path = parser.parse_args().file
    if not path.is_file():
        parser.error(f"{path} does not exist: name a file of runs, or set LOOP_GUARD_CORPUS")
    runs = read_runs(path)
    print("All runs")
    for name, judge in JUDGES.items():
        show(name, runs, judge)
    for half, other in ("AB", "BA"):
        print(f"Half {half} of the tasks")
        chosen, point = [r for r in runs if r.half == half], tuned_on([r for r in runs if r.half == other])
        show("loop-guard", chosen, ours)
        show(
            f"loop-guard, tuned on {other} alone",
            chosen,
            partial(ours, rule=msgspec.structs.replace(RULE, **point)),
        )
        show("OpenHands-style", chosen, PEER)
        print(f"  tuned on {other}: {point}")
    for suite in sorted({run.suite for run in runs}):
        print(suite)
        for name in ("loop-guard", "OpenHands-style"):
            show(name, [run for run in runs if run.suite == suite], JUDGES[name])
    print("Agents that write their actions as text")
    show("as tool calls", [run for run in runs if run.in_text], ours)
    show("as text", [as_text(run) for run in runs if run.in_text], ours)
    print("Resampled tasks")
    resample(runs)
    print(f"Marking a 4 KB result takes {mark_us(runs):.0f} microseconds of CPU")


if __name__ == "__main__":
    main()
