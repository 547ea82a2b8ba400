"""Turns one batch of records into rows, summaries and spend, inside the caller's transaction."""

from collections import Counter, defaultdict
from itertools import islice
from math import isfinite
from typing import Any

from duckdb import DuckDBPyConnection

from collector import contents, deliveries
from collector.otlp.counting import Counting
from collector.reading import select
from collector.repair import repaired
from collector.seen import Seen
from collector.summary import RunRow
from collector.tables import TABLES, among
from collector.tally import Tally
from loop_guard.budgets.ledger import QUARTER_US
from loop_guard.records import Audit, Content, Delivered, ModelSpan, Record, ReportedSpan

_KEPT_TALLIES = 4096


class Batcher:
    """Knows what is stored. Call `forget` when rows change by other means, or are rolled back."""

    def __init__(self) -> None:
        self._contents = contents.Index()
        self._runs = Seen("SELECT trace_id FROM runs", 1e-5)
        self.filters = self._runs, self._contents.prefixes
        """Until they are loaded, each batch scans the store."""
        self._recent: dict[str, Tally] = {}
        self._counting = Counting()

    def forget(self) -> None:
        self._recent.clear()
        self._contents.forget()

    def add(self, db: DuckDBPyConnection, records: list[Record], first_seq: int, *, repair: bool) -> int:
        """Returns how many records were too large to keep."""
        from collector.appending import append  # only a process that writes needs Arrow

        by_type: dict[type, list[Any]] = defaultdict(list)
        seqs: dict[type, list[int]] = defaultdict(list)
        by_run: dict[str, list[tuple[int, Record]]] = defaultdict(list)
        for numbered in enumerate(repaired(records) if repair else records, first_seq):
            seq, record = numbered
            kind = type(record)
            by_type[kind].append(record)
            seqs[kind].append(seq)
            if record.trace_id:
                by_run[record.trace_id].append(numbered)
        proxied, reported = by_type[ModelSpan], by_type[ReportedSpan]
        if not all(isfinite(span.first_token_ms or 0) for span in proxied):
            raise ValueError("first_token_ms is not a finite number")
        rows = self._summarize(db, by_run)
        if rows:
            append(db, "runs", repaired(rows) if repair else rows)
        for struct, table in TABLES.items():
            if by_type[struct]:
                append(db, table, by_type[struct], seqs[struct])
        if messages := self._contents.new_rows(db, by_type[Content], seqs[Content]):
            append(db, "contents", messages)
        _add_spend(db, proxied, {row.trace_id for row in rows if row.grouped_by == "import"})
        for trace_id in self._counting.take_back_doubles(db, proxied, reported):
            self._recent.pop(trace_id, None)
        if marks := [record for record in by_type[Delivered] if not record.trace_id]:
            deliveries.save(db, marks[-1])
        return contents.count_too_large(by_type[Content])

    def _summarize(self, db: DuckDBPyConnection, by_run: dict[str, list[tuple[int, Record]]]) -> list[RunRow]:
        """Deletes the runs' old rows and returns their new ones."""
        recent = self._recent
        missing = by_run.keys() - recent.keys()
        doubtful = self._runs.among(missing)
        self._runs.add(missing)
        if doubtful:
            found = select(db, RunRow, "runs", "trace_id IN (SELECT unnest(?))", [list(doubtful)])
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
    """Neither content nor an audit makes a run. The audit may be that of the run's deletion."""
    for seq, first in numbered:
        if not isinstance(first, Audit | Content):
            return Tally(RunRow(first.trace_id, first.project, first.at_us, first.at_us, seq, seq))
    return None


def _add_spend(db: DuckDBPyConnection, spans: list[ModelSpan], imported: set[str]) -> None:
    spend: Counter[tuple[str, int]] = Counter()
    for span in spans:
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
