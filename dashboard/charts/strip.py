"""All of a run's steps side by side, in lanes. In a lane's paths a column is 1 wide and 100 high."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import groupby

from collector.queries.run import Run
from collector.queries.steps import StripColumn
from dashboard.charts import COLOURS, round_step
from dashboard.wording import compact, usd

_LEAST_SLOTS = 8
_MARKED = ("stop", "would_stop", "nudge", "limited", "resume", "wait", "approve", "deny")

Lane = dict[str, str]
"""A path for each CSS class."""


@dataclass(kw_only=True)
class Strip:
    slots: int
    steps_per_column: int
    colours: dict[str, int]
    tools: Lane
    results: Lane
    context: Lane
    peak_tokens: int
    cost_line: str
    cost_area: str
    budget_usd: float | None
    budget_y: float | None
    at_fault: list[tuple[int, int]]
    """First column and width."""
    marks: list[tuple[float, str, str]]
    ticks: list[tuple[float, int]]
    targets: list[tuple[int, str]]
    """For each column, the step that it leads to and what it says when pointed at."""


def strip_chart(columns: list[StripColumn], run: Run, budget_usd: float | None) -> Strip | None:
    if not columns:
        return None
    slots, ends = max(len(columns), _LEAST_SLOTS), [column.last_step for column in columns]
    used = Counter(column.tool for column in columns if column.tool)
    named = {name for name, _ in used.most_common(COLOURS)}
    colours = {name: colour for colour, name in enumerate(name for name in used if name in named)}
    peak = max(_tokens(column) for column in columns)
    spent = columns[-1].total_cost_usd or 0
    # A budget far above the spend would flatten the curve, so it is then left to its meter.
    drawn_usd = budget_usd if budget_usd and budget_usd <= spent * 10 else None
    top = max(spent, drawn_usd or 0)
    points = (f"{x + 1},{100 - (c.total_cost_usd or 0) / top * 100:.1f}" for x, c in enumerate(columns))
    line = f"M0,100L{' '.join(points)}" if top else ""

    def column_of(step: int) -> int:
        return min(bisect_left(ends, step), len(columns) - 1)

    blamed = run.stop() or next((event for event in run.events if event.action == "would_stop"), None)
    marks = {(column_of(e.step), e.action): e.message for e in run.events if e.action in _MARKED}
    every = int(round_step(max(1, (ends[-1] - columns[0].first_step) / 8)))
    ticks = {
        column_of(step): step for step in range(every, ends[-1] + 1, every) if step >= columns[0].first_step
    }
    return Strip(
        slots=slots,
        steps_per_column=max(column.last_step - column.first_step + 1 for column in columns),
        colours=colours,
        **_lanes(columns, colours, peak),
        peak_tokens=peak,
        cost_line=line,
        cost_area=f"{line}V100Z" if line else "",
        budget_usd=budget_usd,
        budget_y=100 - drawn_usd / top * 100 if drawn_usd else None,
        at_fault=_stretches(sorted({column_of(step) for step in blamed.steps})) if blamed else [],
        marks=[((x + 0.5) * 100 / slots, action, message) for (x, action), message in marks.items()],
        ticks=[((x + 0.5) * 100 / slots, step) for x, step in ticks.items()],
        targets=[(column.first_step, _described(column)) for column in columns],
    )


def _tokens(column: StripColumn) -> int:
    return column.uncached_tokens + column.cache_read_tokens + column.cache_write_tokens


def _lanes(columns: list[StripColumn], colours: dict[str, int], peak: int) -> dict[str, Lane]:
    lanes: dict[str, Lane] = {name: defaultdict(str) for name in ("tools", "results", "context")}
    gap = min(0.16, max(len(columns), _LEAST_SLOTS) / 400)

    def stack(lane: str, x: int, whole: int, parts: dict[str, int]) -> None:
        bottom = 100.0
        for name, part in parts.items():
            if part > 0:
                height = part / whole * 100
                lanes[lane][name] += (
                    f"M{x + gap / 2:.2f},{bottom:.1f}v-{height:.1f}h{1 - gap:.2f}v{height:.1f}z"
                )
                bottom -= height

    for x, c in enumerate(columns):
        stack("tools", x, 1, {f"c{colours.get(c.tool, COLOURS)}" if c.tool else "no-tool": 1})
        failed = min(c.failed, c.results - c.repeated)
        stack(
            "results",
            x,
            c.results,
            {"repeated": c.repeated, "failed": failed, "new": c.results - c.repeated - failed},
        )
        cache = {
            "cache-read": c.cache_read_tokens,
            "cache-write": c.cache_write_tokens,
            "uncached": c.uncached_tokens,
        }
        stack("context", x, peak, cache)
    return lanes


def _stretches(places: list[int]) -> list[tuple[int, int]]:
    groups = (list(group) for _, group in groupby(enumerate(places), lambda pair: pair[1] - pair[0]))
    return [(group[0][1], len(group)) for group in groups]


def _described(column: StripColumn) -> str:
    single = column.first_step == column.last_step
    steps = (
        f"Step {column.first_step:,}" if single else f"Steps {column.first_step:,} to {column.last_step:,}"
    )
    facts = [column.tool or "reply", f"{compact(_tokens(column))} tokens in"]
    if column.repeated:
        facts.append("repeated" if single else f"{column.repeated} repeated")
    if column.total_cost_usd is not None:
        facts.append(f"{usd(column.total_cost_usd)} so far")
    return f"{steps}: {', '.join(facts)}"
