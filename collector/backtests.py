"""Feeds stored runs to a backtest."""

import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from duckdb import DuckDBPyConnection

from collector.contents import load_messages
from collector.tables import among
from collector.whole_runs import Choice, batches, chosen
from loop_guard.backtest import PastRun, Report, backtest
from loop_guard.budgets.ledger import LONGEST_US, PERIODS, QUARTER_US, TOTAL
from loop_guard.config.schema import Config, Policy, Total, Upstream, project_name
from loop_guard.prices import Price, PriceBook
from loop_guard.records import ModelSpan, RunOpened
from loop_guard.tool_rules import has_rules

_REPLAYABLE = "pruned_spans = 0 AND agents > 0"
_PROXIED = f"{_REPLAYABLE} AND trace_id IN (SELECT trace_id FROM model_spans WHERE upstream != '')"

# From the first replayed run on, spans say when the money went. What was deleted or pruned has left only
# its quarter of an hour, and is charged at the end of that, so that it stops no call that came before it.
_OTHER_SPEND = f"""
    WITH replayed AS MATERIALIZED (SELECT trace_id, first_us, last_us FROM runs WHERE {{these}}),
    bounds AS (
        SELECT min(first_us) // {QUARTER_US} * {QUARTER_US} AS start_us,
            (max(last_us) // {QUARTER_US} + 1) * {QUARTER_US} AS end_us
        FROM replayed
    ), minutes AS MATERIALIZED (
        SELECT project, max(at_us) AS last_us, sum(cost_nusd) AS nusd,
            trace_id IN (SELECT trace_id FROM replayed) AS is_replayed
        FROM model_spans, bounds
        WHERE at_us >= start_us AND at_us < end_us AND $project IN ('', project) AND cost_nusd > 0
            AND trace_id IN (SELECT trace_id FROM runs WHERE grouped_by != 'import')
        GROUP BY project, at_us // 60000000, is_replayed
    )
    SELECT project, last_us, nusd FROM minutes WHERE NOT is_replayed
    UNION ALL SELECT project, bucket_us + {QUARTER_US - 1}, sum(nusd) FROM (
        SELECT project, bucket_us, nusd FROM spend, bounds
        WHERE bucket_us >= start_us - {LONGEST_US} AND bucket_us < end_us AND $project IN ('', project)
        UNION ALL SELECT project, last_us // {QUARTER_US} * {QUARTER_US}, -nusd FROM minutes
    ) GROUP BY project, bucket_us HAVING sum(nusd) > 0
    ORDER BY last_us
"""


class Source(Protocol):
    """A `Store` or a `Snapshot`."""

    def cursor(self) -> AbstractContextManager[DuckDBPyConnection]: ...


def try_policy(source: Source, choice: Choice, config: Config, prices: PriceBook) -> Report:
    """With no project in `choice`, all are tried."""
    project = choice.project and project_name(choice.project)
    policy = config.policy(project)
    shared = project == TOTAL or _has_periods(config.total)

    def find_price(upstream: str, model: str, at_us: int) -> Price | None:
        return prices.find(config.upstreams.get(upstream) or Upstream(url=""), model, at_us)

    with source.cursor() as db:
        runs = chosen(db, choice, _REPLAYABLE if project else _PROXIED)
        if not runs:
            return Report()
        if shared and project:
            everyones = chosen(db, dataclasses.replace(choice, project=""), _PROXIED)
            runs = chosen(db, Choice(), _these({*runs, *everyones}))
        spend = []
        if shared or _has_periods(policy):
            query = _OTHER_SPEND.format(these=_these(runs))
            spend = db.execute(query, {"project": TOTAL if shared else project}).fetchall()
        policies = [config.defaults, *config.projects.values()] if shared else [policy]
        return backtest(
            _past_runs(db, runs, any(map(has_rules, policies))), config, project, find_price, spend
        )


def _has_periods(limits: Policy | Total) -> bool:
    return any(getattr(limits, key) is not None for key in PERIODS)


def _these(runs: Iterable[tuple[int, int]]) -> str:
    return among("first_seq", (first_seq for first_seq, _ in runs))


def _past_runs(db: DuckDBPyConnection, runs: list[tuple[int, int]], with_replies: bool) -> Iterator[PastRun]:
    for batch in batches(db, runs):
        spans = (record for _, records in batch for record in records if isinstance(record, ModelSpan))
        replies = load_messages(db, [span.reply_key for span in spans]) if with_replies else {}
        for row, records in batch:
            opened = RunOpened(row.trace_id, row.project, row.first_us)
            opened = next((record for record in records if isinstance(record, RunOpened)), opened)
            opened.title = row.title
            well = row.state == "finished" if row.succeeded is None else row.succeeded
            yield PastRun(opened, records, well, replies)
