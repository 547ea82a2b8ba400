"""The one thread that moves records from the journal into DuckDB."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import Condition, Event, Lock, Thread

import duckdb
from duckdb import DuckDBPyConnection

from collector.batch import Batcher
from collector.database import Database
from collector.errors import StoreError, first_line
from collector.journal import Batch, Journal
from loop_guard.records import Record

log = logging.getLogger(__name__)

Subscriber = Callable[[Sequence[Record]], None]

BATCH_SECONDS = 1.0
"""A batch has a fixed cost of some 20 ms. Readers do not wait this long: they call `catch_up`."""
SMALL_BATCH_BYTES = 1 << 20
SMALL_BATCH_SECONDS = 5.0
"""A batch below that size follows the one before by this long, unless a log or an alert waits for it."""
STALL_SECONDS = 10.0
"""A reader waits this long for the writer. A batch that takes longer is shown as a fault."""
REST_SECONDS = 20.0
REST_BYTES = 2 << 20
"""DuckDB keeps new rows in memory until a checkpoint. It gets one in a pause that follows this much work."""

_BAD_VALUE = (duckdb.DataError, duckdb.InvalidInputException, ValueError, OverflowError)


class Writer:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.batcher = Batcher()
        self.position, self._seq = self._stored_progress()
        self.journal = Journal(database.path.with_name("journal"), self.position)
        self.subscribers: list[Subscriber] = []
        self.lost = 0
        self.error = ""
        """Why the latest attempt failed, if it did."""
        self._failures = 0
        self._busy_since_s = 0.0
        self._closing = self._awaited = False
        self._work, self._hurry = Event(), Event()
        self._attempted = Condition()
        self._writing = Lock()
        self._thread = Thread(target=self._run, name="store-writer", daemon=True)
        self._thread.start()

    def stalled_seconds(self) -> float:
        """Zero, unless one batch has taken far too long."""
        busy_s = time.monotonic() - since_s if (since_s := self._busy_since_s) else 0
        return busy_s if busy_s > STALL_SECONDS else 0

    def problem(self) -> str:
        if stalled_s := self.stalled_seconds():
            return f"The store has taken no records for {stalled_s:.0f} s. They wait in the journal."
        return self.error

    def wake(self, awaited: bool = False) -> None:
        self._awaited |= awaited
        if not self._work.is_set():
            self._work.set()

    def catch_up(self, timeout_seconds: float | None) -> bool:
        """Waits until the journal so far is committed. False when an attempt fails or the time is up."""
        target, failures = self.journal.end, self._failures
        if self.position < target:
            with self._attempted:
                self._hurry.set()
                self._work.set()
                self._attempted.wait_for(
                    lambda: self.position >= target or self._failures > failures, timeout_seconds
                )
        return self.position >= target

    @contextmanager
    def paused(self) -> Iterator[DuckDBPyConnection]:
        """A transaction for changing rows, between two batches."""
        with self._writing, self._database.cursor() as db:
            if self._closing:
                raise StoreError("The store is closed.")
            self.batcher.forget()
            db.begin()
            yield db
            db.commit()
        self._database.keep_private()

    def checkpoint(self) -> None:
        with self._writing:
            if not self._closing:
                self._database.checkpoint()

    def close(self) -> None:
        self._closing = True
        self._hurry.set()
        self._work.set()
        self._thread.join()
        with self._writing:
            self.journal.close()
        self.journal.release(self.position)

    def _run(self) -> None:
        closing, until_s = False, 0.0
        rested_at = self.position
        while not closing:
            if self.position - rested_at >= REST_BYTES and not self._work.wait(REST_SECONDS):
                rested_at = self.position
                self._rest()
            self._work.wait()
            self._gather(until_s)
            self._awaited = False
            with self._attempted:
                self._work.clear()
                self._hurry.clear()
            closing = self._closing
            try:
                target = self.journal.end
                while self.position < target:
                    self._busy_since_s = time.monotonic()
                    self._store_next()
            except Exception as error:
                self._fail(error)
            self._busy_since_s, until_s = 0.0, time.monotonic() + SMALL_BATCH_SECONDS

    def _rest(self) -> None:
        try:
            self.checkpoint()
        except (duckdb.Error, OSError):
            with suppress(StoreError):  # the next batch tries again, and reports it
                self._database.reopen_if_broken()

    def _gather(self, until_s: float) -> None:
        while not self._hurry.wait(BATCH_SECONDS):
            is_small = self.journal.end - self.position < SMALL_BATCH_BYTES
            if not is_small or self._awaited or self.error or time.monotonic() >= until_s:
                return

    def _store_next(self) -> None:
        with self._writing:
            if self.error:
                self._recover()
            batch = self.journal.read(self.position)
            try:
                self._commit(batch, repair=False)
            except _BAD_VALUE:
                self.batcher.forget()
                self._commit(batch, repair=True)
        self._publish(batch.records)
        with self._attempted:
            self.position, self.error = batch.end, ""
            self._attempted.notify_all()
        self.journal.release(batch.end)

    def _commit(self, batch: Batch, *, repair: bool) -> None:
        with self._database.cursor() as db:
            self._database.mind_the_disk(db)
            db.begin()
            left_out = self.batcher.add(db, batch.records, self._seq + 1, repair=repair)
            seq = self._seq + len(batch.records)
            db.execute(f"UPDATE progress SET journal_position = {batch.end}, seq = {seq}")
            db.commit()
        self._database.keep_private()
        self._seq = seq
        if lost := batch.unreadable + left_out:
            self.lost += lost
            log.error("The store left out %d records that were unreadable or too large.", lost)

    def _publish(self, records: list[Record]) -> None:
        for subscriber in self.subscribers if records else ():
            try:
                subscriber(records)
            except Exception:
                log.exception("An exporter failed on a batch of records.")

    def _fail(self, error: Exception) -> None:
        if not self.error:
            log.error("The store cannot be written; records wait in the journal. %s", first_line(error))
        with self._attempted:
            self.error = first_line(error)
            self._failures += 1
            self._attempted.notify_all()
        self._work.set()

    def _recover(self) -> None:
        """A commit that reported failure may have reached the disk, so only the store knows where we are."""
        self.batcher.forget()
        self._database.reopen_if_broken()
        self.position, self._seq = self._stored_progress()

    def _stored_progress(self) -> tuple[int, int]:
        with self._database.cursor() as db:
            position, seq = db.execute("SELECT journal_position, seq FROM progress").fetchall()[0]
        return position, seq
