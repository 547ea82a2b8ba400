"""Spend, health and waste over many runs."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Literal

from collector.clock import now_us
from collector.queries.period import DAY_US, HOUR_US, Period
from collector.queries.reading import Reading, moment, reading
from collector.queries.removed import Removed, removed_calls
from collector.queries.runs import STATE, RunFilter, RunSummary, State, read_runs
from collector.store import Store
from loop_guard.money import to_usd

Split = Literal["project", "model"]

MOST_SERIES = 6
REMOVED = "Removed calls"
"""Stands for the model of those whose spans are gone."""
TIMED_SAMPLE = 100_000
_MOST_BUCKETS = 60
_BUCKETS_US = (HOUR_US // 30, HOUR_US // 2, 3 * HOUR_US, DAY_US, 7 * DAY_US, 28 * DAY_US, 364 * DAY_US)


@dataclass(kw_only=True)
class Series:
    """`name` is None for the sum of those past the dearest few."""

    name: str | None
    total_usd: float
    usd: list[float]


@dataclass(kw_only=True)
class Spend:
    starts_at: datetime
    bucket_seconds: int
    series: list[Series]


@dataclass(kw_only=True)
class Percentiles:
    p50_ms: float
    p90_ms: float
    p99_ms: float


@dataclass(kw_only=True)
class CostlyFinding:
    """`trace_id` and `step` are where it cost most."""

    rule: str
    subject: str
    runs: int
    cost_usd: float | None
    fix: str
    trace_id: str
    step: int


@dataclass(kw_only=True)
class Overview:
    """`imported_usd` is the part of `cost_usd` that came from imported runs, and is in no budget.

    `removed_usd` and `pruned_calls` are the parts of `cost_usd` and `model_calls` whose spans are gone. They
    have no model, and are not in the cache hit rate or the times. Of a run that is gone whole, only the
    money is counted.
    """

    cost_usd: float | None
    imported_usd: float
    removed_usd: float
    model_calls: int
    pruned_calls: int
    unpriced_calls: int
    estimated_calls: int
    input_tokens: int
    output_tokens: int
    cache_hit_rate: float | None
    latency: Percentiles | None
    first_token: Percentiles | None
    spend: Spend
    states: dict[State, int]
    live_runs: list[RunSummary]
    dearest_runs: list[RunSummary]
    findings: list[CostlyFinding]


def overview(store: Store, period: Period, split: Split, zone: tzinfo) -> Overview:
    """Buckets of spend start on the hours and days of `zone`, at its present offset."""
    with reading(store) as db:
        db.bound = period.parameters()
        calls = f"{_CALLS} WHERE {period.where()}"
        [totals] = db.records(f"SELECT {_TOTALS} FROM {calls}")
        totals |= _percentiles(db, calls, totals["model_calls"])
        removed = removed_calls(db, period)
        first_us = min([totals.pop("first_us") or now_us(), *(at_us for _, at_us, _ in removed.spend)])
        totals |= {name: totals[name] + count for name, count in removed.counts.items()}
        kept_nusd, removed_nusd = totals.pop("cost_nusd"), sum(nusd for *_, nusd in removed.spend)
        is_known = kept_nusd is not None or removed_nusd
        dearest = RunFilter(project=period.project, range=period.range, sort="cost", limit=6)
        return Overview(
            **totals,
            cost_usd=to_usd((kept_nusd or 0) + removed_nusd) if is_known else None,
            removed_usd=to_usd(removed_nusd),
            pruned_calls=removed.counts["model_calls"],
            imported_usd=db.value(_IMPORTED.format(where=period.where("last_us"))),
            spend=_spend(db, calls, removed, split, period.start_us() or first_us, zone),
            states=dict(
                db.rows(f"SELECT {STATE}, count(*) FROM runs WHERE {period.where('last_us')} GROUP BY 1")
            ),
            live_runs=read_runs(db, RunFilter(project=period.project, state="live", limit=6)).runs,
            dearest_runs=[run for run in read_runs(db, dearest).runs if run.cost_usd],
            findings=db.views(CostlyFinding, _FINDINGS.format(where=period.where())),
        )


_CALL_COLUMNS = """project, at_us, model, duration_ms, input_tokens, output_tokens, cache_read_tokens,
    usage_estimated, cost_nusd"""
_CALLS = f"""(SELECT {_CALL_COLUMNS}, outcome, first_token_ms FROM model_spans WHERE kind != 'unmetered'
    UNION ALL SELECT {_CALL_COLUMNS}, if(failed, 'error', 'ok'), NULL FROM reported_spans WHERE counted)"""

# Estimated tokens have no cache reads. A call that has some was counted, and only its cost is an estimate.
_TOTALS = """sum(cost_nusd) AS cost_nusd, count(*) AS model_calls, min(at_us) AS first_us,
    count(*) FILTER (cost_nusd IS NULL) AS unpriced_calls,
    count(*) FILTER (usage_estimated) AS estimated_calls, coalesce(sum(input_tokens), 0) AS input_tokens,
    coalesce(sum(output_tokens), 0) AS output_tokens,
    sum(cache_read_tokens) / nullif(
        sum(input_tokens) FILTER (NOT usage_estimated OR cache_read_tokens > 0), 0
    ) AS cache_hit_rate"""

_IMPORTED = "SELECT coalesce(sum(cost_nusd), 0) / 1e9 FROM runs WHERE {where} AND grouped_by = 'import'"

_FINDINGS = """SELECT rule, subject, count(DISTINCT trace_id) AS runs, sum(cost_nusd) / 1e9 AS cost_usd,
        unnest(arg_max({{'fix': fix, 'trace_id': trace_id, 'step': step}}, coalesce(cost_nusd, 0)))
    FROM findings WHERE {where} GROUP BY rule, subject
    ORDER BY cost_usd DESC NULLS LAST, runs DESC, rule, subject LIMIT 6"""


def _percentiles(db: Reading, calls: str, count: int) -> dict[str, Percentiles | None]:
    """Sorting is slow, so a great many calls are sampled. An imported call has no duration."""
    [times] = db.records(
        f"""SELECT quantile_disc(duration_ms, [0.5, 0.9, 0.99]) AS latency,
            quantile_disc(first_token_ms, [0.5, 0.9, 0.99]) AS first_token
        FROM {calls} AND hash(at_us) % {count // TIMED_SAMPLE + 1} = 0
            AND outcome = 'ok' AND duration_ms > 0"""
    )
    return {name: ms and Percentiles(p50_ms=ms[0], p90_ms=ms[1], p99_ms=ms[2]) for name, ms in times.items()}


def _spend(db: Reading, calls: str, removed: Removed, split: Split, start_us: int, zone: tzinfo) -> Spend:
    end_us = now_us()
    start_us = min(start_us, end_us - HOUR_US)
    size_us = next(
        (size for size in _BUCKETS_US if end_us - start_us <= size * _MOST_BUCKETS), _BUCKETS_US[-1]
    )
    offset = moment(end_us).astimezone(zone).utcoffset()
    start_us -= (start_us + (int(offset.total_seconds()) * 1_000_000 if offset else 0)) % min(size_us, DAY_US)
    count = (end_us - start_us) // size_us + 1
    rows = db.rows(
        f"""SELECT {"model" if split == "model" else "project"}, (at_us - {start_us}) // {size_us},
            sum(cost_nusd) FROM {calls} AND cost_nusd > 0 GROUP BY 1, 2"""
    )
    rows += [
        (REMOVED if split == "model" else project, (at_us - start_us) // size_us, nusd)
        for project, at_us, nusd in removed.spend
    ]
    totals: Counter[str] = Counter()
    for name, _, nusd in rows:
        totals[name] += nusd
    named = sorted(totals, key=lambda name: (-totals[name], name))[:MOST_SERIES]
    buckets: dict[str | None, list[int]] = {name: [0] * count for name in named}
    if len(totals) > len(named):
        buckets[None] = [0] * count
    for name, place, nusd in rows:
        buckets[name if name in buckets else None][max(0, min(place, count - 1))] += nusd
    return Spend(
        starts_at=moment(start_us),
        bucket_seconds=size_us // 1_000_000,
        series=[
            Series(name=name, total_usd=to_usd(sum(parts)), usd=[to_usd(part) for part in parts])
            for name, parts in buckets.items()
        ],
    )
