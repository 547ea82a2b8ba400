"""Reads many runs back as their records, a batch at a time, so that memory does not grow with the store."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from collector.reading import select
from collector.summary import RunRow, pruned_record
from collector.tables import TABLES, among
from loop_guard.config.schema import project_name
from loop_guard.records import Audit, Record

BATCH_SPANS = 4000

_TABLES = [(struct, table) for struct, table in TABLES.items() if struct is not Audit]
_SPANS = "1 + model_calls + unmetered_calls + tool_calls + reported_spans"

Batch = list[tuple[RunRow, list[Record]]]


@dataclass(frozen=True, kw_only=True)
class Choice:
    """Which runs. A run that was active at any time between `since_us` and `until_us` is taken whole."""

    project: str = ""
    since_us: int | None = None
    until_us: int | None = None
    run: str = ""
    """The start of a trace id, or `last`."""
    most_runs: int | None = None
    most_spans: int | None = None
    """These two keep the newest runs."""


def chosen(db: DuckDBPyConnection, choice: Choice, also: str = "true") -> list[tuple[int, int]]:
    """`first_seq` and number of spans of each run, oldest first."""
    is_last = choice.run == "last"
    conditions = {
        "project = ?": project_name(choice.project) if choice.project else None,
        "last_us >= ?": choice.since_us,
        "first_us < ?": choice.until_us,
        "starts_with(trace_id, ?)": None if is_last else choice.run.lower(),
    }
    given = {condition: value for condition, value in conditions.items() if value is not None}
    query = f"""
        SELECT first_seq, spans FROM (
            SELECT first_us, first_seq, {_SPANS} AS spans, count(*) OVER newer AS place,
                sum({_SPANS}) OVER newer AS reach
            FROM store.runs WHERE {" AND ".join([also, *given])}
            WINDOW newer AS (ORDER BY first_us DESC, first_seq DESC)
        ) WHERE place <= coalesce(?, place) AND reach - spans < coalesce(?, reach)
        ORDER BY first_us, first_seq
    """
    return db.execute(
        query, [*given.values(), 1 if is_last else choice.most_runs, choice.most_spans]
    ).fetchall()


def batches(db: DuckDBPyConnection, runs: Iterable[tuple[int, int]]) -> Iterator[Batch]:
    """`runs` is what `chosen` gave. Records are in the order of writing, without content and audits."""
    first_seqs, size = list[int](), 0
    for first_seq, spans in runs:
        first_seqs.append(first_seq)
        size += spans
        if size >= BATCH_SPANS:
            yield _load(db, first_seqs)
            first_seqs, size = [], 0
    if first_seqs:
        yield _load(db, first_seqs)


def _load(db: DuckDBPyConnection, first_seqs: list[int]) -> Batch:
    these = among("first_seq", first_seqs)
    db.begin()
    rows = select(db, RunRow, "runs", f"{these} ORDER BY first_us, first_seq")
    where = f"""seq BETWEEN {min(first_seqs)} AND {max((row.last_seq for row in rows), default=0)}
        AND trace_id IN (SELECT trace_id FROM runs WHERE {these})"""
    loaded = [iter(select(db, struct, table, f"{where} ORDER BY seq")) for struct, table in _TABLES]
    parts = (f"SELECT seq, {n} AS source FROM {table} WHERE {where}" for n, (_, table) in enumerate(_TABLES))
    order = db.execute(f"SELECT source FROM ({' UNION ALL '.join(parts)}) ORDER BY seq").fetchall()
    db.commit()
    by_run: dict[str, list[Record]] = {row.trace_id: [] for row in rows}
    for (source,) in order:
        record = next(loaded[source])
        by_run[record.trace_id].append(record)
    for row in rows:
        if row.pruned_spans:
            by_run[row.trace_id].append(pruned_record(row))
    return [(row, by_run[row.trace_id]) for row in rows]
