"""Copies of kept runs, in a folder or an S3-compatible store, written by a thread of their own.

The queue holds ids, not content: a run is read from the store when it has been quiet for a while, and is
merged into its earlier copy. `loop-guard import` reads such a file.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Event as Flag
from threading import Lock, Thread

from collector.errors import StoreError, first_line
from collector.export import with_content
from collector.imports import live_only
from collector.reading import select
from collector.store import Store
from collector.summary import RunRow
from collector.transcript_merging import next_copy
from collector.transcript_places import copy_name, note_place
from collector.transcript_targets import Target, open_target
from collector.whole_runs import batches
from loop_guard.capture import in_sample, is_kept, is_trouble
from loop_guard.config.schema import Config, Transcripts
from loop_guard.records import Audit, Content, Event, Record

log = logging.getLogger("loop_guard")

MAX_QUEUED_RUNS = 10_000
QUIET_S = 10.0
LONGEST_QUIET_S = 1800.0
"""Between the two, a run must be quiet for a tenth of its age, so a long one is not copied at every pause."""
RETRY_AFTER_S = (2.0, 10.0, 60.0, 300.0, 1800.0)
CLOSING_S = 10.0
_LOOK_S = 0.25


@dataclass(slots=True)
class _Due:
    at_s: float
    failures: int = 0


class Copier:
    def __init__(self, store: Store, config: Callable[[], Config]) -> None:
        """Raises ValueError when `[transcripts]` cannot be followed."""
        self.written = self.failed = self.dropped = 0
        """Copies made, attempts that failed, and runs given up."""
        self.error = ""
        """Why the latest attempt failed, if it did."""
        self._store, self._config = store, config
        self._target: tuple[Transcripts, Target] | None = None
        self._due: dict[str, _Due] = {}
        self._turned_away: set[str] = set()
        self._first_seen_s: dict[str, float] = {}
        self._lock, self._closing = Lock(), Flag()
        self._thread = Thread(target=self._work, name="transcripts", daemon=True)
        if config().transcripts.to:
            self._open(config().transcripts)

    @property
    def queued(self) -> int:
        return len(self._due)

    def warnings(self) -> list[str]:
        failing = [f"Transcripts cannot be copied ({self.queued:,} waiting). {self.error}"] * bool(self.error)
        return failing + [f"Transcripts given up since the server started: {self.dropped:,}."] * bool(
            self.dropped
        )

    def take(self, records: Sequence[Record]) -> None:
        """The store's subscriber."""
        config = self._config()
        if not config.transcripts.to:
            return
        changed = {r.trace_id: r.project for r in live_only(records) if r.trace_id and type(r) is not Audit}
        with_text = {r.trace_id for r in records if type(r) is Content or is_trouble(r)}
        stopped = {r.trace_id for r in records if type(r) is Event and r.kind == "stop"}
        with self._lock:
            for trace_id, project in changed.items():
                policy = config.policy(project)
                sampled = policy.capture == "sampled" and (
                    trace_id in with_text or in_sample(trace_id, policy)
                )
                if policy.capture == "full" or sampled:
                    self._queue(trace_id, at_once=trace_id in stopped)
            if not self._thread.ident:
                self._thread.start()

    def close(self) -> None:
        """Makes one attempt at each run that waits, for as long as `CLOSING_S` allows."""
        with suppress(StoreError):
            self._store.flush(CLOSING_S)
        self._closing.set()
        if self._thread.ident:
            self._thread.join(CLOSING_S)
        with self._lock:
            if left := len(self._due):
                log.error("%d transcripts were not written before the server stopped.", left)
            self.dropped += left
            self._due.clear()

    def _queue(self, trace_id: str, at_once: bool) -> None:
        if trace_id not in self._due and len(self._due) >= MAX_QUEUED_RUNS:
            self.dropped += trace_id not in self._turned_away
            self._turned_away.add(trace_id)
            if len(self._turned_away) > MAX_QUEUED_RUNS:
                self._turned_away.pop()
            return
        now_s = time.monotonic()
        first_s = self._first_seen_s[trace_id] = self._first_seen_s.pop(trace_id, now_s)
        if len(self._first_seen_s) > MAX_QUEUED_RUNS:
            del self._first_seen_s[next(iter(self._first_seen_s))]
        quiet_s = min(max(QUIET_S, (now_s - first_s) / 10), LONGEST_QUIET_S)
        self._due[trace_id] = _Due(now_s if at_once else now_s + quiet_s)

    def _work(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(_LOOK_S)
            with self._lock:
                now_s = time.monotonic()
                ready = [pair for pair in self._due.items() if closing or pair[1].at_s <= now_s]
            for trace_id, due in ready:
                if self._due.get(trace_id) is due:
                    self._attempt(trace_id, due)

    def _attempt(self, trace_id: str, due: _Due) -> None:
        try:
            if (settings := self._config().transcripts).to and (run := self._read(trace_id)):
                self._write(settings, *run)
                self.written += 1
                self.error = ""
        except Exception as error:  # whatever the library raises, the thread must go on
            self.failed += 1
            if not self.error:
                log.error("A transcript cannot be written, and will be tried again. %s", first_line(error))
            self.error = first_line(error)
            if due.failures < len(RETRY_AFTER_S):
                due.at_s = time.monotonic() + RETRY_AFTER_S[due.failures]
                due.failures += 1
                return
            self.dropped += 1
            log.error("The transcript of run %s was given up. %s", trace_id[:12], self.error)
        with self._lock:
            if self._due.get(trace_id) is due:  # otherwise the run has gone on meanwhile
                del self._due[trace_id]

    def _read(self, trace_id: str) -> tuple[RunRow, list[Record]] | None:
        """None for a run that is gone or imported, or whose content is not kept."""
        with self._store.cursor() as db:
            rows = select(
                db, RunRow, "runs", "trace_id = ? AND pruned = '' AND grouped_by != 'import'", [trace_id]
            )
            batch = next(batches(db, [(row.first_seq, 0) for row in rows]), [])
            if not batch or not is_kept(batch[0][1], self._config().policy(batch[0][0].project)):
                return None
            return batch[0][0], next(with_content(db, batch))[1]

    def _write(self, settings: Transcripts, row: RunRow, records: list[Record]) -> None:
        trace_id, day = row.trace_id, datetime.fromtimestamp(row.first_us / 1e6, UTC).date()
        target, name = self._open(settings), copy_name(day, trace_id)
        note_place(self._store.data_dir, day, settings)
        target.put(name, next_copy(target.read(name), row, records))
        with self._store.cursor() as db:
            deleted_meanwhile = not db.execute("SELECT 1 FROM runs WHERE trace_id = ?", [trace_id]).fetchall()
        if deleted_meanwhile:
            target.delete(name)

    def _open(self, settings: Transcripts) -> Target:
        if self._target is None or self._target[0] != settings:
            self._target = settings, open_target(settings)
        return self._target[1]
