"""Spend over time, as stacked bars."""

from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo
from math import ceil

from collector.queries.overview import Spend
from dashboard.charts import round_step
from dashboard.wording import usd

_MOST_LABELS = 7


@dataclass(kw_only=True)
class Bar:
    x: float
    title: str
    label: str
    parts: list[tuple[int, float, float]]
    """Series, top and height."""


@dataclass(kw_only=True)
class SpendChart:
    bars: list[Bar]
    slot: float
    levels: list[tuple[float, str]]


def spend_chart(spend: Spend, zone: tzinfo) -> SpendChart | None:
    buckets = list(zip(*(series.usd for series in spend.series), strict=True))
    if not buckets:
        return None
    highest = max(map(sum, buckets))
    step = round_step(highest / 4)
    lines = ceil(highest / step)
    size = timedelta(seconds=spend.bucket_seconds)
    # Buckets are of equal length, so they keep today's offset across a change of the clocks.
    offset = timezone(
        (spend.starts_at + size * (len(buckets) - 1)).astimezone(zone).utcoffset() or timedelta()
    )
    label_seconds = next(
        (
            span
            for span in (600, 4 * 3600, 86400)
            if len(buckets) * spend.bucket_seconds <= span * (_MOST_LABELS + 1)
        ),
        0,
    )
    bars = []
    for index, amounts in enumerate(buckets):
        at = (spend.starts_at + size * index).astimezone(offset)
        day, time = f"{at:%b} {at.day}", f"{at:%H:%M}"
        labelled = index % ceil(len(buckets) / _MOST_LABELS) == 0
        if label_seconds:
            labelled = (at.hour * 3600 + at.minute * 60) % label_seconds == 0
        title = [f"{day}{'' if size.days else f', {time}'}: {usd(sum(amounts))}"]
        parts, top = [], 100.0
        for place, (series, amount) in enumerate(zip(spend.series, amounts, strict=True)):
            if amount:
                height = amount / (step * lines) * 100
                top -= height
                parts.append((place, round(top, 2), round(height, 2)))
                title.append(f"{'Others' if series.name is None else series.name}: {usd(amount)}")
        label = (time if 0 < label_seconds < 86400 else day) if labelled else ""
        bars.append(Bar(x=index * 100 / len(buckets), title="\n".join(title), label=label, parts=parts))
    levels = [
        (100 - line * 100 / lines, f"${step * line:,.0f}" if step >= 1 else usd(step * line))
        for line in range(lines + 1)
    ]
    return SpendChart(bars=bars, slot=100 / len(buckets), levels=levels)
