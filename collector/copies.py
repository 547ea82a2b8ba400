"""Copies of the whole store: a backup, and the smaller file that `compact` puts in its place."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import duckdb
from duckdb import DuckDBPyConnection

from collector.database import FILE_NAME, Database, attach, lock_folder, size_on_disk
from collector.errors import StoreError, first_line


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A place in a private folder beside `target`, so that a file appears there whole or not at all."""
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as folder:
        yield Path(folder) / FILE_NAME


@contextmanager
def copy_of(db: DuckDBPyConnection, target: Path) -> Iterator[Path]:
    """A finished, staged copy, for the caller to rename."""
    name = f"copy_{uuid4().hex}"
    try:
        with staged(target) as copy:
            attach(db, copy, name)
            try:
                db.execute(f"BEGIN; COPY FROM DATABASE store TO {name}; COMMIT; CHECKPOINT {name}")
            finally:
                with suppress(duckdb.TransactionException):
                    db.rollback()
                db.execute(f"DETACH {name}")
            yield copy
    except (duckdb.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else first_line(error)
        raise StoreError(f"Cannot write {target}: {cause}") from error


def compact(data_dir: Path) -> tuple[int, int]:
    """Rewrites a store that is not being served. Returns its bytes before and after."""
    path = data_dir / FILE_NAME
    with ExitStack() as stack:
        stack.callback(lock_folder(data_dir).release)
        before = size_on_disk(data_dir)
        database = stack.enter_context(closing(Database(path, compress=True)))
        db = database.cursor()
        with copy_of(db, path) as copy:
            # The old file's log must be gone before the new file takes its name.
            db.checkpoint()
            database.close()
            copy.replace(path)
        return before, size_on_disk(data_dir)
