"""Calls against time, with each sub-agent under the tool call that started it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from collector.queries.run import Agent
from collector.queries.spans import ModelCall, ToolUse
from collector.queries.steps import Step
from dashboard.charts import round_step

DEEPEST = 4


@dataclass(kw_only=True)
class Row:
    span: ModelCall | ToolUse
    depth: int
    x: float
    width: float


@dataclass(kw_only=True)
class Waterfall:
    rows: list[Row]
    ticks: list[tuple[float, float]]
    """Position, and milliseconds from the first call shown."""


def waterfall(steps: list[Step], agents: list[Agent]) -> Waterfall | None:
    """None when no call has a duration, as in an imported transcript."""
    spans = list(_nested(steps, agents))
    if not any(span.duration_ms > 0 for span, _ in spans):
        return None
    first = min(span.started_at for span, _ in spans)
    starts_ms = [(span.started_at - first).total_seconds() * 1000 for span, _ in spans]
    whole_ms = max(1, *(start + span.duration_ms for start, (span, _) in zip(starts_ms, spans, strict=True)))
    unit_ms = 60_000 if whole_ms > 300_000 else 1
    every_ms = round_step(whole_ms / unit_ms / 5) * unit_ms
    return Waterfall(
        rows=[
            Row(
                span=span,
                depth=min(depth, DEEPEST),
                x=start / whole_ms * 100,
                width=span.duration_ms / whole_ms * 100,
            )
            for start, (span, depth) in zip(starts_ms, spans, strict=True)
        ],
        ticks=[
            (n * every_ms / whole_ms * 100, n * every_ms) for n in range(int(whole_ms * 0.92 / every_ms) + 1)
        ],
    )


def _nested(steps: list[Step], agents: list[Agent]) -> Iterator[tuple[ModelCall | ToolUse, int]]:
    parents = {agent.agent: agent.parent_span_id for agent in agents}
    subs = {agent.agent for agent in agents if agent.kind == "sub"}
    seen: set[str] = set()
    under: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        parent = parents.get(step.call.agent, "")
        under[parent if parent in seen else ""].append(step)
        seen.update(tool.span_id for tool in step.tools)

    def walk(group: list[Step], depth: int) -> Iterator[tuple[ModelCall | ToolUse, int]]:
        for step in group:
            own_depth = depth or int(step.call.agent in subs)
            yield step.call, own_depth
            for tool in step.tools:
                yield tool, own_depth
                yield from walk(
                    sorted(under.pop(tool.span_id, []), key=lambda s: s.call.agent), own_depth + 1
                )

    return walk(under.pop("", []), 0)
