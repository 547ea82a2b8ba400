"""The DuckDB file in a data folder, and the lock that makes it ours."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from threading import RLock
from weakref import WeakSet

import duckdb
from duckdb import DuckDBPyConnection
from filelock import FileLock, Timeout

from collector.errors import StoreError, StoreLockedError, first_line
from collector.migrations import migrate

FILE_NAME = "store.duckdb"

_MEMORY_LIMIT = "256MB"
_KEPT_CACHE_BYTES = 1 << 20
_CHECKPOINT_AT = "48MB"
_CHECKPOINT_ROOM_BYTES = 200_000_000

_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "checkpoint_threshold": _CHECKPOINT_AT,
    "memory_limit": _MEMORY_LIMIT,
    "threads": 2,
    "async_threads": 1,
}

# A checkpoint rewrites small row groups into full ones. At the default of 122,880 rows, it would rewrite
# the same content many times over.
_LAYOUT = "STORAGE_VERSION 'v2.0.0', ROW_GROUP_SIZE 8192"

_QUICK = "SET disabled_compression_methods = 'fsst,dict_fsst,dictionary,alp,alprd'"
_SMALL = "SET zstd_min_string_length = 200; SET disabled_compression_methods = 'fsst,dict_fsst'"
"""DuckDB would choose FSST for packed messages, and make them larger than zstd does."""


def lock_folder(data_dir: Path) -> FileLock:
    """DuckDB's own lock is lost when anything else in the process opens the file and closes it."""
    lock = FileLock(data_dir / "store.lock", mode=0o600, thread_local=False)
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        data_dir.chmod(0o700)
        lock.acquire(blocking=False)
    except Timeout:
        raise StoreLockedError(
            f"The data folder {data_dir} is in use by another loop-guard. Stop it, or use another --data-dir."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot write to the data folder {data_dir}: {error.strerror}.") from error
    return lock


def size_on_disk(data_dir: Path) -> int:
    size = 0
    for path in [*data_dir.glob(f"{FILE_NAME}*"), *data_dir.glob("journal/*")]:
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def attach(db: DuckDBPyConnection, path: Path, name: str) -> None:
    quoted = str(path).replace("'", "''")
    db.execute(f"ATTACH '{quoted}' AS {name} ({_LAYOUT})")
    path.chmod(0o600)


class Database:
    def __init__(self, path: Path, *, compress: bool = False) -> None:
        """`compress` trades several times the CPU of each write for a smaller file."""
        self.path = path
        self._using_root = RLock()
        self._cursors: WeakSet[DuckDBPyConnection] = WeakSet()
        self._compression = _SMALL if compress else _QUICK
        self._open()

    def _open(self) -> None:
        self._checkpoints = True
        self._root = duckdb.connect(config=_SETTINGS | {"temp_directory": f"{self.path}.tmp"})
        try:
            self._root.execute(self._compression)
            attach(self._root, self.path, "store")
            with self.cursor() as db:
                migrate(db)
        except (duckdb.Error, StoreError, OSError) as error:
            self._abandon()
            cause = first_line(error).rstrip(".")
            raise StoreError(f"Cannot open the store {self.path}: {cause}.") from error

    def _abandon(self) -> None:
        with suppress(duckdb.Error):
            self._root.execute("PRAGMA disable_checkpoint_on_shutdown")
        self.close()

    def cursor(self) -> DuckDBPyConnection:
        with self._using_root:
            cursor = self._root.cursor()
            self._cursors.add(cursor)
            return cursor.execute("USE store")

    def drop_cache(self) -> None:
        """DuckDB keeps each block that it has read or written until it reaches its limit, and can be made to
        let go only by a lower limit. That would fail a query, so it is not done while a cursor is open."""
        query = """
            SELECT (FROM duckdb_connection_count()), sum(memory_usage_bytes),
                sum(memory_usage_bytes) FILTER (tag != 'BASE_TABLE')
            FROM duckdb_memory()
        """
        with self._using_root:
            [(connections, used_bytes, needed_bytes)] = self._root.execute(query).fetchall()
            if connections == 1 and used_bytes - needed_bytes > 2 * _KEPT_CACHE_BYTES:
                try:
                    self._root.execute(f"SET memory_limit = '{needed_bytes + _KEPT_CACHE_BYTES}B'")
                finally:
                    self._root.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'")

    def mind_the_disk(self, db: DuckDBPyConnection) -> None:
        """A checkpoint that runs out of space shuts readers out; a log that does only fails its commit."""
        roomy = shutil.disk_usage(self.path.parent).free > _CHECKPOINT_ROOM_BYTES
        if roomy != self._checkpoints:
            db.execute("SET checkpoint_threshold = ?", [_CHECKPOINT_AT if roomy else "1GB"])
            self._checkpoints = roomy

    def checkpoint(self) -> None:
        """If there is room, and no reader is in the way."""
        with self.cursor() as db, suppress(duckdb.TransactionException):
            self.mind_the_disk(db)
            if self._checkpoints:
                db.execute("CHECKPOINT store")

    def keep_private(self) -> None:
        """DuckDB makes a new log after each checkpoint, with the process's usual mode."""
        with suppress(FileNotFoundError):
            Path(f"{self.path}.wal").chmod(0o600)

    def reopen_if_broken(self) -> None:
        """After a failed checkpoint, DuckDB refuses every query until the file is opened again."""
        try:
            with self.cursor() as db:
                db.execute("SELECT seq FROM progress").fetchall()
        except duckdb.Error:
            with self._using_root:
                self._abandon()
                self._open()

    def close(self) -> None:
        """Queries that are still running fail."""
        with self._using_root:
            for connection in [*self._cursors, self._root]:
                _cut_short(connection)


def _cut_short(connection: DuckDBPyConnection) -> None:
    """DuckDB refuses to close a busy connection, and forgets an interrupt when the next statement begins."""
    while True:
        try:
            return connection.close()
        except duckdb.ResourceInUseException:
            with suppress(duckdb.ConnectionException):  # its owner has closed it meanwhile
                connection.interrupt()
            time.sleep(0.005)
