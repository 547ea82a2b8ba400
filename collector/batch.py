"""Turns one batch of records into rows, summaries and spend, inside the caller's transaction."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from math import isfinite
from typing import Any

from duckdb import DuckDBPyConnection
from msgspec.structs import asdict, astuple

from collector import deliveries
from collector.contents import add_contents
from collector.otlp.counting import Counting
from collector.reading import select
from collector.repair import repaired
from collector.seen import Seen
from collector.summary import RunRow
from collector.tables import TABLES, among, append
from collector.tally import Tally
from loop_guard.budgets.ledger import QUARTER_US
from loop_guard.records import Audit, Content, Delivered, ModelSpan, Record, ReportedSpan

MAX_CONTENT_BYTES = 32 << 20
"""A message that does not fit DuckDB's memory limit would hold up every record behind it."""

_KEPT_TALLIES = 4096
_CALLS_COLUMN = 1 + ModelSpan.__struct_fields__.index("calls")


class Batcher:
    """Keeps the summaries of recent runs. Call `forget` when `runs` changes by other means or rolls back."""

    def __init__(self, stored_contents: Seen) -> None:
        self._stored_contents = stored_contents
        self._recent: dict[str, Tally] = {}
        self._counting = Counting()

    def forget(self) -> None:
        self._recent.clear()

    def add(self, db: DuckDBPyConnection, records: list[Record], first_seq: int, *, repair: bool) -> int:
        """Returns how many records were too large to keep."""
        by_type: dict[type, list[tuple[int, Any]]] = defaultdict(list)
        by_run: dict[str, list[tuple[int, Record]]] = defaultdict(list)
        for numbered in enumerate(repaired(records) if repair else records, first_seq):
            record = numbered[1]
            by_type[type(record)].append(numbered)
            if record.trace_id and type(record) is not Content:
                by_run[record.trace_id].append(numbered)
        rows = self._summarize(db, by_run)
        if rows:
            append(db, "runs", RunRow.__struct_fields__, map(astuple, repaired(rows) if repair else rows))
        for struct, table in TABLES.items():
            if struct in by_type:
                append(db, table, ("seq", *struct.__struct_fields__), _rows(by_type[struct]))
        contents = [pair for pair in by_type[Content] if len(pair[1].body) <= MAX_CONTENT_BYTES]
        add_contents(db, contents, self._stored_contents)
        _add_spend(db, by_type[ModelSpan], {row.trace_id for row in rows if row.grouped_by == "import"})
        proxied, reported = ([span for _, span in by_type[kind]] for kind in (ModelSpan, ReportedSpan))
        for trace_id in self._counting.take_back_doubles(db, proxied, reported):
            self._recent.pop(trace_id, None)
        if marks := [record for _, record in by_type[Delivered] if not record.trace_id]:
            deliveries.save(db, marks[-1])
        return len(by_type[Content]) - len(contents)

    def _summarize(self, db: DuckDBPyConnection, by_run: dict[str, list[tuple[int, Record]]]) -> list[RunRow]:
        """Deletes the runs' old rows and returns their new ones."""
        recent = self._recent
        if missing := [trace_id for trace_id in by_run if trace_id not in recent]:
            found = select(db, RunRow, "runs", "trace_id IN (SELECT unnest(?))", [missing])
            recent |= {row.trace_id: Tally(row) for row in found}
        if outdated := [recent[trace_id].row.last_seq for trace_id in by_run if trace_id in recent]:
            db.execute(f"DELETE FROM runs WHERE {among('last_seq', outdated)}")
        rows = []
        for trace_id, numbered in by_run.items():
            if tally := recent.pop(trace_id, None) or _new_tally(numbered):
                for seq, record in numbered:
                    tally.add(seq, record)
                recent[trace_id] = tally
                rows.append(tally.settle())
        for trace_id in list(islice(recent, max(len(recent) - _KEPT_TALLIES, 0))):
            del recent[trace_id]
        return rows


def _new_tally(numbered: list[tuple[int, Record]]) -> Tally | None:
    """An audit makes no run: it may be that of the run's deletion."""
    for seq, first in numbered:
        if not isinstance(first, Audit):
            return Tally(RunRow(first.trace_id, first.project, first.at_us, first.at_us, seq, seq))
    return None


def _rows(numbered: list[tuple[int, Record]]) -> Iterator[list[object]]:
    for seq, record in numbered:
        row = [seq, *astuple(record)]
        if isinstance(record, ModelSpan):
            row[_CALLS_COLUMN] = [asdict(call) for call in record.calls]
            if not isfinite(record.first_token_ms or 0):
                raise ValueError("first_token_ms is not a finite number")
        yield row


def _add_spend(db: DuckDBPyConnection, spans: list[tuple[int, ModelSpan]], imported: set[str]) -> None:
    spend: Counter[tuple[str, int]] = Counter()
    for _, span in spans:
        if span.cost_nusd and span.trace_id not in imported:
            spend[span.project, max(span.at_us, 0) // QUARTER_US * QUARTER_US] += span.cost_nusd
    if not spend:
        return
    merge = """
        MERGE INTO spend
        USING (SELECT unnest(?) AS project, unnest(?) AS bucket_us, unnest(?) AS nusd) AS added
        USING (project, bucket_us)
        WHEN MATCHED THEN UPDATE SET nusd = spend.nusd + added.nusd
        WHEN NOT MATCHED THEN INSERT
    """
    db.execute(merge, [*zip(*spend, strict=True), list(spend.values())])
