"""Answers "was this ever stored?" from memory: a no is certain, a yes is likely."""

from collections.abc import Collection, Hashable
from threading import Event, Lock

from duckdb import DuckDBPyConnection
from rbloom import Bloom

_FIRST_CAPACITY = 1 << 16


class Seen:
    """Bloom filters, each twice the size of the one before, so that a full one is never added to.

    None can forget. So once they have outgrown what was loaded, they are made again from what is stored.
    """

    def __init__(self, query: str, false_rate: float) -> None:
        """`query` gives the stored items as one column. Until they are loaded, every answer is yes."""
        self._query, self._false_rate = query, false_rate
        self._capacity = self._room = _FIRST_CAPACITY
        self._filters = [Bloom(self._capacity, false_rate)]
        self._loaded_items: int | None = None
        self._lock = Lock()

    @property
    def is_outgrown(self) -> bool:
        return self._capacity > max(self._loaded_items or 0, _FIRST_CAPACITY)

    def add(self, items: Collection[Hashable]) -> None:
        with self._lock:
            if self._room <= 0:
                self._begin_filter(self._capacity * 2)
            self._room -= len(items)
            self._filters[-1].update(items)

    def add_new(self, item: Hashable) -> None:
        """For an item that comes again and again, and should take up room only once."""
        if item not in self._filters[-1]:
            self.add((item,))

    def among(self, items: Collection[Hashable]) -> set[Hashable]:
        """Those of the items that it may have seen."""
        if self._loaded_items is None:
            return set(items)
        return {item for bloom in self._filters for item in items if item in bloom}

    def __contains__(self, item: Hashable) -> bool:
        return bool(self.among((item,)))

    def set_aside(self) -> int:
        """Later items go to a new filter. Returns how many filters hold the earlier ones."""
        with self._lock:
            self._begin_filter(_FIRST_CAPACITY)
            return len(self._filters) - 1

    def load(self, db: DuckDBPyConnection, cancelled: Event, replaced: int = 0) -> None:
        """`replaced` is from `set_aside`. All that was added before that must have been stored."""
        db.begin()
        [(count,)] = db.execute(f"SELECT count(*) FROM ({self._query})").fetchall()
        stored = Bloom(count + 1, self._false_rate)
        db.execute(self._query)
        while rows := db.fetchmany(4096):
            if cancelled.is_set():
                db.execute("ROLLBACK")
                return
            stored.update([row[0] for row in rows])
        db.commit()
        with self._lock:
            self._filters = [stored, *self._filters[replaced:]]
        self._loaded_items = count

    def _begin_filter(self, capacity: int) -> None:
        self._capacity = self._room = capacity
        self._filters.append(Bloom(capacity, self._false_rate))
