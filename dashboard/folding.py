"""The lines of a run's list: its steps, with cycles folded and guards' events in their places."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass

from collector.queries.spans import GuardEvent
from collector.queries.steps import Step, StepPage

LONGEST_CYCLE = 5
LEAST_LAPS = 3

Shape = tuple[int, int, list[str]] | None


@dataclass(kw_only=True)
class Cycle:
    """Laps of the same tools, each of which after the first got a result that an earlier lap or step had."""

    steps: list[Step]
    lines: list[Step | GuardEvent]
    tools: list[str]
    laps: int
    cost_usd: float | None


def folded(page: StepPage, events: list[GuardEvent]) -> list[Step | Cycle | GuardEvent]:
    after: dict[int, list[GuardEvent]] = defaultdict(list)
    for event in events:
        after[event.step].append(event)
    opening = after.pop(0, [])
    lines: list[Step | Cycle | GuardEvent] = [] if page.offset else [*opening]
    steps, start = page.steps, 0
    resumes = sorted(event.step for event in events if event.action == "resume")
    shapes = [_shape(step, resumes) for step in steps]
    while start < len(steps):
        found = ((_laps(steps, shapes, start, length), length) for length in range(1, LONGEST_CYCLE + 1))
        laps, length = max(found, key=lambda cycle: cycle[0] * cycle[1])
        group = steps[start : start + max(1, laps * length)]
        lines.append(_cycle(group, laps, after) if laps else group[0])
        lines += after[group[-1].call.step]
        start += len(group)
    return lines


def _shape(step: Step, resumes: list[int]) -> Shape:
    """A resume starts the count of repeats afresh, so no step after one is like a step before it."""
    if not step.tools or step.call.new_turn:
        return None
    return step.call.agent, bisect_left(resumes, step.call.step), sorted(tool.name for tool in step.tools)


def _laps(steps: list[Step], shapes: list[Shape], start: int, length: int) -> int:
    first, end = shapes[start : start + length], start + length
    if None in first:
        return 0
    while shapes[end : end + length] == first and _repeats(steps[end : end + length]):
        end += length
    laps, rest = (end - start) // length, end - start - length
    # Six calls of one tool are six laps of one call, not three of two with a healthy call swept in.
    if laps < LEAST_LAPS or any(
        _laps(steps, shapes, start + length, shorter) * shorter >= rest for shorter in range(1, length)
    ):
        return 0
    return laps


def _repeats(lap: list[Step]) -> bool:
    return any(0 < tool.repeats_step < lap[0].call.step for step in lap for tool in step.tools)


def _cycle(steps: list[Step], laps: int, after: dict[int, list[GuardEvent]]) -> Cycle:
    lines: list[Step | GuardEvent] = []
    for step in steps[:-1]:
        lines += [step, *after[step.call.step]]
    costs = [step.call.cost_usd for step in steps if step.call.cost_usd is not None]
    return Cycle(
        steps=steps,
        lines=[*lines, steps[-1]],
        tools=[tool.name for step in steps[: len(steps) // laps] for tool in step.tools],
        laps=laps,
        cost_usd=sum(costs) if costs else None,
    )
