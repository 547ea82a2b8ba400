"""Whole runs from elsewhere: kept apart from live traffic, and stored once."""

from collections.abc import Sequence

from filelock import FileLock

from collector.store import Store, StoreError
from loop_guard.capture import captured
from loop_guard.config.schema import Config, project_name
from loop_guard.records import Audit, CallStarted, ModelSpan, Record, RunOpened
from loop_guard.run_ids import is_named, named_trace_id

_STORED = """SELECT trace_id, first_us, last_us, grouped_by = 'import' AND cost_nusd IS NULL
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
        # A client that gives the same name again must not land in this run. A name can have had several.
        name = trace_id if _transcribed(records) else f"{trace_id} {opened.at_us}"
        opened.linked_trace_id, trace_id = trace_id, named_trace_id("", name)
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

    A transcript of unknown cost gives way to the same one with a price.
    """
    apart = [set_apart(run, "") for run in runs]
    with FileLock(store.data_dir / "import.lock", mode=0o600):
        store.flush()
        with store.cursor() as db:
            rows = db.execute(_STORED, [[an_id for run in apart for an_id in _ids(run)]]).fetchall()
        unpriced = {trace_id for trace_id, _, _, is_unpriced in rows if is_unpriced}
        repriced = unpriced.intersection(run[0].trace_id for run in apart if _is_priced_transcript(run))
        if repriced:
            store.delete_run(*repriced)
        times = {trace_id: range(first_us, last_us + 1) for trace_id, first_us, last_us, _ in rows}
        stored, added = times.keys() - repriced, []
        for run in apart:
            own, *origins = _ids(run)
            is_here = own in stored or any(run[0].at_us in times.get(origin, ()) for origin in origins)
            added.append(not is_here)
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


def _transcribed(records: Sequence[Record]) -> list[ModelSpan]:
    """The steps of a transcript, which went to no upstream. Its id is a hash of its row."""
    return [span for span in records if type(span) is ModelSpan and span.step and not span.upstream]


def _is_priced_transcript(run: list[Record]) -> bool:
    costs = [span.cost_nusd for span in _transcribed(run)]
    return bool(costs) and None not in costs


def _ids(run: list[Record]) -> list[str]:
    """Its own, and the one that it had where it was recorded."""
    opened = run[0]
    assert isinstance(opened, RunOpened)
    return [opened.trace_id, *filter(is_named, [opened.linked_trace_id])]
