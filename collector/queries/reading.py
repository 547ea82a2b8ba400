"""One consistent look at the store, with rows turned into views."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from duckdb import DuckDBPyConnection

from collector.contents import load_messages
from collector.store import Store
from loop_guard.calls import Message

View = TypeVar("View")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

OF_RUN = "trace_id = $trace_id AND seq BETWEEN $first_seq AND $last_seq"
"""The rows of the run that `reading_run` was given."""


class NotFound(LookupError):
    """The message names what was asked for."""


def moment(at_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=at_us)


def microseconds(at: datetime) -> int:
    return (at - _EPOCH) // timedelta(microseconds=1)


class Reading:
    def __init__(self, cursor: DuckDBPyConnection) -> None:
        self._cursor = cursor
        self.bound: dict[str, object] = {}
        """Parameters that any later query may name."""

    def rows(self, sql: str, **parameters: object) -> list[tuple[Any, ...]]:
        # DuckDB refuses a parameter that the query does not name.
        named = {name: value for name, value in (self.bound | parameters).items() if f"${name}" in sql}
        return self._cursor.execute(sql, named).fetchall()

    def value(self, sql: str, **parameters: object) -> Any:
        rows = self.rows(sql, **parameters)
        return rows[0][0] if rows else None

    def records(self, sql: str, **parameters: object) -> list[dict[str, Any]]:
        """Rows by column name. A column named `at` or `..._at` is selected in microseconds."""
        rows = self.rows(sql, **parameters)
        names = [column[0] for column in self._cursor.description]
        records = [dict(zip(names, row, strict=True)) for row in rows]
        for name in names:
            if name == "at" or name.endswith("_at"):
                for record in records:
                    record[name] = moment(record[name])
        return records

    def views(self, view: Callable[..., View], sql: str, **parameters: object) -> list[View]:
        return [view(**record) for record in self.records(sql, **parameters)]

    def messages(self, keys: Iterable[bytes]) -> Mapping[bytes, Message]:
        """Content that was not captured, or has been pruned, is left out."""
        wanted = list({key for key in keys if key})
        return load_messages(self._cursor, wanted) if wanted else {}


@contextmanager
def reading(store: Store) -> Iterator[Reading]:
    """In one transaction, so that a run's totals agree with its spans while the writer goes on."""
    with store.cursor() as cursor:
        cursor.begin()  # closing the cursor ends it
        yield Reading(cursor)


@contextmanager
def reading_run(store: Store, trace_id: str) -> Iterator[Reading]:
    with reading(store) as db:
        found = db.records(
            "SELECT trace_id, first_seq, last_seq FROM runs WHERE trace_id = $id", id=trace_id.lower()
        )
        if not found:
            raise NotFound(f"No run has the id {trace_id}.")
        db.bound = found[0]
        yield db
