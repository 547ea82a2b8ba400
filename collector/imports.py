"""Whole runs from elsewhere: kept apart from live traffic, and stored once."""

from collections.abc import Sequence

from filelock import FileLock

from collector.store import Store, StoreError
from loop_guard.capture import captured
from loop_guard.config.schema import Config, project_name
from loop_guard.records import Audit, CallStarted, ModelSpan, Record, RunOpened
from loop_guard.run_ids import is_named, named_trace_id

_STORED = """SELECT trace_id, if(grouped_by = 'import' AND cost_nusd IS NULL, steps, NULL)
    FROM runs WHERE trace_id IN (SELECT unnest(?::VARCHAR[]))"""
_ID_CHARS = frozenset("0123456789abcdef")


def set_apart(records: Sequence[Record], project: str) -> list[Record]:
    """Takes away all by which a live call could find the run. Raises ValueError for what is not one run."""
    opened = next((record for record in records if isinstance(record, RunOpened)), None)
    if len({record.trace_id for record in records}) != 1:
        raise ValueError("its records are not those of one run")
    opened = opened or RunOpened(records[0].trace_id, records[0].project, records[0].at_us)
    trace_id, project = opened.trace_id, project or project_name(opened.project)
    if len(trace_id) != 32 or not _ID_CHARS.issuperset(trace_id):
        raise ValueError("its trace_id is not 32 hexadecimal digits")
    if is_named(trace_id) and opened.grouped_by != "import":
        # A client that gives the same name again must not land in this run.
        opened.linked_trace_id, trace_id = trace_id, named_trace_id("", trace_id)
    opened.grouped_by = "import"
    run: list[Record] = [opened]
    run += [
        record for record in records if record is not opened and not isinstance(record, CallStarted | Audit)
    ]
    for record in run:
        record.trace_id, record.project = trace_id, project
        if isinstance(record, ModelSpan):
            record.links, record.reply_id, record.traceparent = (), "", ""
    return run


def add_runs(store: Store, config: Config, runs: Sequence[Sequence[Record]]) -> list[bool]:
    """Says of each run whether it was new. One that is stored is stored whole, also across a crash.

    An imported run of unknown cost gives way to the same run with a price.
    """
    apart = [set_apart(run, "") for run in runs]
    with FileLock(store.data_dir / "import.lock", mode=0o600):
        store.flush()
        with store.cursor() as db:
            rows = db.execute(_STORED, [[an_id for run in apart for an_id in _ids(run)]]).fetchall()
        unpriced_steps = {trace_id: steps for trace_id, steps in rows if steps}
        repriced = {run[0].trace_id for run in apart if _prices(run, unpriced_steps.get(run[0].trace_id))}
        if repriced:
            store.delete_run(*repriced)
        stored, added = {trace_id for trace_id, _ in rows} - repriced, []
        for run in apart:
            added.append(stored.isdisjoint(_ids(run)))
            if added[-1]:
                stored.add(run[0].trace_id)
                try:
                    store.write(captured(run, config.policy(run[0].project), ()))
                except OSError as error:
                    raise StoreError(f"Cannot write to {store.data_dir}: {error}") from error
    return added


def live_only(records: Sequence[Record]) -> Sequence[Record]:
    """For the store's subscribers. An imported run comes whole, in one batch, and its events are old."""
    imported = {r.trace_id for r in records if type(r) is RunOpened and r.grouped_by == "import"}
    return [record for record in records if record.trace_id not in imported] if imported else records


def _prices(run: list[Record], steps: int | None) -> bool:
    """Whether the run has just so many steps, each with a price."""
    costs = [span.cost_nusd for span in run if type(span) is ModelSpan and span.step]
    return len(costs) == steps and None not in costs


def _ids(run: list[Record]) -> list[str]:
    """Its own, and the one that it had where it was recorded."""
    opened = run[0]
    assert isinstance(opened, RunOpened)
    return [opened.trace_id, *filter(is_named, [opened.linked_trace_id])]
