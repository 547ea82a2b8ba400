"""Feeds stored runs to a backtest."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from duckdb import DuckDBPyConnection

from collector.contents import load_messages
from collector.whole_runs import Choice, batches, chosen
from loop_guard.backtest import PastRun, Report, backtest
from loop_guard.budgets.ledger import LONGEST_US, QUARTER_US, Ledger
from loop_guard.config.schema import Config, Policy, Upstream, project_name
from loop_guard.prices import Price, PriceBook
from loop_guard.records import ModelSpan, RunOpened
from loop_guard.tool_rules import has_rules

_REPLAYABLE = "pruned_spans = 0 AND agents > 0"
_SPENT_BEFORE = f"""
    SELECT project, bucket_us, nusd FROM spend, (SELECT first_us FROM runs WHERE first_seq = ?)
    WHERE project = ? AND bucket_us BETWEEN first_us - {LONGEST_US} AND first_us - {QUARTER_US}
"""


class Source(Protocol):
    """A `Store` or a `Snapshot`."""

    def cursor(self) -> AbstractContextManager[DuckDBPyConnection]: ...


def try_policy(source: Source, choice: Choice, policy: Policy, config: Config, prices: PriceBook) -> Report:
    """`choice` names one project. `config` is for its upstreams."""

    def find_price(upstream: str, model: str, at_us: int) -> Price | None:
        return prices.find(config.upstreams.get(upstream) or Upstream(url=""), model, at_us)

    with source.cursor() as db:
        runs = chosen(db, choice, _REPLAYABLE)
        if not runs:
            return Report()
        ledger = Ledger(db.execute(_SPENT_BEFORE, [runs[0][0], project_name(choice.project)]).fetchall())
        return backtest(_past_runs(db, runs, has_rules(policy)), policy, find_price, ledger)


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
