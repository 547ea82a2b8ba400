"""A page of reported spans as a tree against time."""

from collections import defaultdict
from dataclasses import dataclass

from collector.queries.reported import Reported
from dashboard.charts.waterfall import DEEPEST


@dataclass(kw_only=True)
class Row:
    span: Reported
    depth: int
    x: float
    width: float


def span_tree(spans: list[Reported]) -> list[Row]:
    """`spans` are in order of time. One whose parent is not among them is a root."""
    if not spans:
        return []
    starts_ms = [(span.started_at - spans[0].started_at).total_seconds() * 1000 for span in spans]
    whole_ms = max(1, *(start + span.duration_ms for start, span in zip(starts_ms, spans, strict=True)))
    ids = {span.span_id for span in spans}
    children: dict[str, list[int]] = defaultdict(list)
    for place, span in enumerate(spans):
        children[span.parent_span_id if span.parent_span_id in ids else ""].append(place)
    rows: list[Row] = []

    def add_under(parent: str, depth: int) -> None:
        for place in children.pop(parent, ()):
            span = spans[place]
            x, width = starts_ms[place] / whole_ms * 100, span.duration_ms / whole_ms * 100
            rows.append(Row(span=span, depth=min(depth, DEEPEST), x=x, width=width))
            add_under(span.span_id, depth + 1)

    add_under("", 0)
    while children:  # spans that are their own ancestors
        add_under(next(iter(children)), 0)
    return rows
