"""Reads rows back as the records that they were written from."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, TypeVar, cast

from duckdb import DuckDBPyConnection
from msgspec import Struct, structs

from collector.summary import RunRow, pruned_record
from collector.tables import TABLES, column_names
from collector.tally import Tally
from loop_guard.records import AskedCall, CallStarted, Event, ModelSpan, Record, ReportedSpan

S = TypeVar("S", bound=Struct)

MAX_LINKED_RUNS = 8

_CRASHED = "loop-guard ended while this call was in flight. It is charged at its estimate."
_UNDECIDED = "loop-guard ended before anyone decided. The agent never got the reply."


def select(
    db: DuckDBPyConnection, struct: type[S], table: str, where: str, values: Sequence[object] = ()
) -> list[S]:
    rows = db.execute(f"SELECT {column_names(struct)} FROM {table} WHERE {where}", values).fetchall()
    return [_build(struct, row) for row in rows]


def _build(struct: type[S], row: Sequence[Any]) -> S:
    built = struct(*[tuple(value) if type(value) is list else value for value in row])
    if isinstance(built, ModelSpan):
        built.calls = tuple(AskedCall(**call) for call in cast(Any, built.calls))
    return built


def load_run(db: DuckDBPyConnection, trace_id: str) -> list[Record]:
    db.begin()
    numbered: list[tuple[int, Any]] = []
    for run in select(db, RunRow, "runs", "trace_id = ?", [trace_id]):
        where = f"trace_id = ? AND seq BETWEEN {run.first_seq} AND {run.last_seq}"
        for struct, table in TABLES.items():
            if struct is ReportedSpan:
                continue
            rows = db.execute(f"SELECT seq, {column_names(struct)} FROM {table} WHERE {where}", [trace_id])
            numbered += [(row[0], _build(struct, row[1:])) for row in rows.fetchall()]
        if run.pruned_spans:
            numbered.append((run.last_seq + 1, _pruned_total(run, [record for _, record in numbered])))
        if run.pruned:
            numbered.append((run.last_seq + 2, pruned_record(run)))
    db.commit()
    return [record for _, record in sorted(numbered, key=itemgetter(0))]


def _pruned_total(run: RunRow, kept: list[Record]) -> ModelSpan:
    """Stands for the spans that were pruned, so that the run's spans still add up to what it used."""
    spans = [span for span in kept if isinstance(span, ModelSpan) and span.kind != "unmetered"]
    cost_nusd = run.cost_nusd and run.cost_nusd - run.reported_nusd - sum(
        span.cost_nusd or 0 for span in spans
    )
    return ModelSpan(
        run.trace_id,
        run.project,
        run.first_us,
        input_tokens=run.input_tokens - run.reported_input_tokens - sum(span.input_tokens for span in spans),
        output_tokens=run.output_tokens
        - run.reported_output_tokens
        - sum(span.output_tokens for span in spans),
        cost_nusd=cost_nusd,
    )


def find_runs(db: DuckDBPyConnection, links: Sequence[int]) -> list[str]:
    query = f"""
        SELECT trace_id FROM (SELECT trace_id, seq, unnest(links) AS link FROM model_spans)
        WHERE link IN (SELECT unnest(?::BIGINT[]))
        GROUP BY trace_id ORDER BY count(DISTINCT link) DESC, max(seq) DESC LIMIT {MAX_LINKED_RUNS}
    """
    return [trace_id for (trace_id,) in db.execute(query, [list(links)]).fetchall()]


def loose_ends(db: DuckDBPyConnection) -> list[Record]:
    """Records that close what died with the last process: calls in flight, and replies held for approval."""
    closing: list[Record] = []
    waited = "trace_id IN (SELECT trace_id FROM events WHERE kind = 'wait')"
    unsettled = f"calls_in_flight > 0 OR state = 'waiting' OR (state = 'stopped' AND {waited})"
    for run in select(db, RunRow, "runs", unsettled):
        pending, head = Tally(run).pending, (run.trace_id, run.project, run.last_us)
        closing += map(crashed, pending.calls.values())
        closing += [undecided(*head, run.steps, ref) for ref in sorted(pending.approvals)]
    return closing


def crashed(call: CallStarted) -> ModelSpan:
    return ModelSpan(**structs.asdict(call), outcome="crashed", error=_CRASHED, usage_estimated=True)


def undecided(trace_id: str, project: str, at_us: int, step: int, ref: str) -> Event:
    return Event(trace_id, project, at_us, "deny", "tools", step=step, message=_UNDECIDED, ref=ref)
