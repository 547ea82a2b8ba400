"""The store of one data folder. `write`, `may_have_*` and `health` return at once; all else blocks."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from threading import Event as Flag
from threading import Thread
from typing import Self

import duckdb
from duckdb import DuckDBPyConnection
from msgspec import Struct

from collector import contents, copies, deliveries, keys, reading, removal, retention
from collector.database import FILE_NAME, Database, lock_folder, size_on_disk
from collector.errors import StoreError, StoreLockedError, first_line
from collector.intake import Intake
from collector.seen import Seen
from collector.summary import RunRow
from collector.writer import STALL_SECONDS, Subscriber, Writer
from loop_guard.budgets.ledger import QUARTER_US
from loop_guard.calls import Message
from loop_guard.config.schema import Retention
from loop_guard.records import Audit, Delivered, Event, ModelSpan, Record

__all__ = ["Health", "Store", "StoreError", "StoreLockedError"]

log = logging.getLogger(__name__)

_AWAITED = frozenset((Event, Audit))
CACHE_SECONDS = 60.0
"""After a page or a query, DuckDB's cache is kept for this long."""
TIDY_SECONDS = 5.0
PRUNES_PER_CHECKPOINT = 8
"""Until a checkpoint, DuckDB keeps changed rows in memory, and their log is too small to bring one on."""


class Health(Struct, frozen=True):
    backlog_bytes: int
    """In the journal and not yet in DuckDB."""
    records_lost: int
    """Since this process started."""
    last_error: str
    failing: bool
    """The latest write to the journal or to DuckDB failed."""
    size_bytes: int


class Store:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self._runs = Seen("SELECT trace_id FROM runs", 1e-4)
        self._links = Seen("SELECT unnest(links) FROM model_spans", 1e-4)
        self._closed = Flag()
        self._cache_until_s = 0.0
        with ExitStack() as stack, self._as_store_error():
            stack.callback(lock_folder(data_dir).release)
            self._database = Database(data_dir / FILE_NAME)
            stack.callback(self._database.close)
            self._writer = Writer(self._database)
            stack.callback(self._writer.close)
            self._intake = Intake(self._writer.journal)
            stack.callback(self._intake.close)
            self._close_loose_ends()
            keeper = Thread(target=self._keep_house, name="store-keeper", daemon=True)
            keeper.start()
            stack.callback(keeper.join)
            self._parts = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Commits what it can. The rest stays in the journal for the next start."""
        self._closed.set()
        self._parts.close()

    def write(self, records: Sequence[Record]) -> None:
        """Once this returns, the whole group survives `kill -9`. On `OSError`, see `Intake`."""
        if self._closed.is_set():
            raise OSError("The store is closed")
        try:
            self._intake.write(records)
        finally:  # only now, so that a flush covers all that the filters have
            trace_id, awaited = "", False
            for record in records:
                if type(record) is ModelSpan:
                    self._links.add(record.links)
                elif type(record) in _AWAITED:
                    awaited = True
                if record.trace_id != trace_id:
                    trace_id = record.trace_id
                    self._runs.add_new(trace_id)
            self._writer.wake(awaited)

    def flush(self, timeout_seconds: float | None = None) -> None:
        """Returns when all that was written is in DuckDB, or raises `StoreError`."""
        if not self._writer.catch_up(timeout_seconds):
            cause = self._writer.error or "it is too far behind"
            raise StoreError(f"The store in {self.data_dir} cannot be brought up to date: {cause}")

    def subscribe(self, callback: Subscriber) -> None:
        """`callback` gets each committed batch from now on, on the writer's thread, and must be quick."""
        self._writer.subscribers.append(callback)

    @contextmanager
    def cursor(self) -> Iterator[DuckDBPyConnection]:
        """For one reader. It sees all that was written, unless the writer fails or stalls."""
        self._cache_until_s = time.monotonic() + CACHE_SECONDS
        if not self._writer.problem():
            self._writer.catch_up(STALL_SECONDS)
        with self._as_store_error("cannot be read"), self._database.cursor() as db:
            yield db

    def health(self) -> Health:
        writer, problem = self._writer, self._writer.problem()
        self._write_held()
        return Health(
            backlog_bytes=writer.journal.end - writer.position,
            records_lost=self._intake.lost + writer.lost,
            last_error=problem or self._intake.last_error,
            failing=self._intake.failing or bool(problem),
            size_bytes=size_on_disk(self.data_dir),
        )

    def may_have_run(self, trace_id: str) -> bool:
        return trace_id in self._runs

    def may_have_links(self, links: Sequence[int]) -> bool:
        return bool(self._links.among(links))

    def find_runs(self, links: Sequence[int]) -> list[str]:
        """Runs with one of these links: eight at most, by how many they have and then the newest."""
        with self._current() as db:
            return reading.find_runs(db, links)

    def load_run(self, trace_id: str) -> list[Record]:
        """All of a run's records but `Content`, `CallStarted` and `ReportedSpan`, in the order of writing."""
        self._need_held_written()  # without them, the run would seem to have spent less
        with self._current() as db:
            return reading.load_run(db, trace_id)

    def load_messages(self, keys: Iterable[bytes]) -> dict[bytes, Message]:
        with self._current() as db:
            return contents.load_messages(db, keys)

    def load_wide_events(self) -> list[Event]:
        """Those about a whole project, or about everything."""
        with self._current() as db:
            return reading.select(db, Event, "events", "trace_id = '' ORDER BY seq")

    def spend_since(self, at_us: int) -> list[tuple[str, int, int]]:
        """Project, start and nano-dollars of each quarter of an hour, from the one that holds `at_us`."""
        query = "SELECT project, bucket_us, nusd FROM spend WHERE bucket_us > ? ORDER BY bucket_us, project"
        with self._current() as db:
            return db.execute(query, [at_us - QUARTER_US]).fetchall()

    def load_named_runs(self) -> list[str]:
        """The ids of those that a client named."""
        with self._current() as db:
            return deliveries.named_runs(db)

    def load_delivered(self) -> Delivered:
        with self._current() as db:
            return deliveries.load(db)

    def leave_cluster(self) -> None:
        """For a hub's store that is now served alone: no proxy will report what it had in flight."""
        if not (latest := self.load_delivered()).alone:
            with self._as_store_error():
                self.write([Delivered("", "", 0, latest.mark, alone=True)])
                self._close_loose_ends()

    def load_keys(self) -> list[keys.ProjectKey]:
        with self._as_store_error(), self._database.cursor() as db:
            return keys.load(db)

    def save_key(self, key: keys.ProjectKey, audit: Audit) -> None:
        with self._as_store_error():
            with self._writer.paused() as db:
                keys.save(db, key)
            self.write([audit])

    def delete_run(self, *trace_ids: str) -> bool:
        """Removes runs and the content that only they used, and says whether there was one. Spend stays."""
        self.flush(STALL_SECONDS)
        with self._as_store_error():
            with self._writer.paused() as db:
                runs = reading.select(db, RunRow, "runs", "trace_id IN (SELECT unnest(?))", [trace_ids])
                if runs:
                    removal.remove_runs(db, runs)
            self._writer.journal.release(self._writer.position, current_too=True)
        return bool(runs)

    def prune(self, limits: Retention, now_us: int) -> set[str]:
        """Applies `limits`, letting the writer in between batches. Returns the runs that it changed."""
        changed: set[str] = set()
        batches = count(1)
        while limits != Retention() and not self._closed.is_set():
            self.flush(STALL_SECONDS)
            with self._as_store_error(), self._writer.paused() as db:
                runs = retention.prune_batch(db, limits, now_us)
            if not runs:
                break
            changed.update(run.trace_id for run in runs)
            if next(batches) % PRUNES_PER_CHECKPOINT == 0:
                with self._as_store_error():
                    self._writer.checkpoint()
        return changed

    def backup(self, target: Path) -> None:
        """Writes a snapshot to a new DuckDB file. As `store.duckdb` in an empty folder, it is a store."""
        if target.exists():
            raise StoreError(f"{target} already exists. Give the name of a new file.")
        with self._current() as db, copies.copy_of(db, target) as copy:
            copy.replace(target)

    def _write_held(self) -> None:
        """Offers the journal what a full disk kept in memory."""
        if self._intake.holds_records:
            with suppress(OSError):
                self.write([])

    def _need_held_written(self) -> None:
        self._write_held()
        if self._intake.holds_records:
            raise StoreError(f"The store in {self.data_dir} cannot be written: {self._intake.last_error}")

    @contextmanager
    def _current(self) -> Iterator[DuckDBPyConnection]:
        # Look-ups share a few threads, so in a long stall their waits would add up.
        self.flush(0 if self._writer.stalled_seconds() else STALL_SECONDS)
        with self._as_store_error(), self._database.cursor() as db:
            yield db

    @contextmanager
    def _as_store_error(self, problem: str = "failed") -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError) as error:
            raise StoreError(f"The store in {self.data_dir} {problem}: {first_line(error)}") from error

    def _close_loose_ends(self) -> None:
        self.flush()
        with self._database.cursor() as db:
            # In a cluster they belong to proxies that may well be alive.
            records = reading.loose_ends(db) if deliveries.load(db).alone else []
        if records:
            self.write(records)
            self.flush()

    def _keep_house(self) -> None:
        filters = self._runs, self._links, *self._writer.batcher.filters
        for seen in filters:
            self._load(seen, again=False)
        while not self._closed.is_set():
            for seen in filters:
                if seen.is_outgrown:
                    self._load(seen, again=True)
            if time.monotonic() > self._cache_until_s:
                with suppress(duckdb.Error):  # the writer reports a store that is broken
                    self._database.drop_cache()
            self._closed.wait(TIDY_SECONDS)

    def _load(self, seen: Seen, *, again: bool) -> None:
        try:
            if replaced := seen.set_aside() if again else 0:
                self._need_held_written()
                self.flush()
            with self._database.cursor() as db:
                seen.load(db, self._closed, replaced)
        except (duckdb.Error, StoreError) as error:
            log.warning("Look-ups may be slower for a time. %s", first_line(error))
