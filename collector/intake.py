"""What happens to records while the journal cannot be written, as on a full disk."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from threading import Lock

from collector.errors import first_line
from collector.journal import Journal
from loop_guard.records import CallStarted, Content, Record

MAX_HELD_RECORDS = 50_000


class Intake:
    """A group that fails is held in memory, and goes first when writing works again.

    Its content is lost, being large. Its `CallStarted` is dropped: if the call is refused for this failure
    it must not be charged, and if it goes ahead its span follows.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._held: deque[list[Record]] = deque()
        self._held_records = 0
        self._lock = Lock()
        self.lost = 0
        self.failing = False
        self.last_error = ""

    def write(self, records: Sequence[Record]) -> None:
        with self._lock:
            try:
                while self._held:
                    self._journal.append(self._held[0])
                    self._held_records -= len(self._held.popleft())
                self._journal.append(records)
            except OSError as error:
                self.failing, self.last_error = True, first_line(error)
                self._hold(records)
                raise
            self.failing = False

    @property
    def holds_records(self) -> bool:
        return bool(self._held)

    def close(self) -> None:
        if self._held:
            with suppress(OSError):
                self.write([])

    def _hold(self, records: Sequence[Record]) -> None:
        self.lost += sum(isinstance(record, Content) for record in records)
        kept: list[Record] = [record for record in records if not isinstance(record, Content | CallStarted)]
        if self._held_records + len(kept) > MAX_HELD_RECORDS:
            self.lost += len(kept)
        elif kept:
            self._held.append(kept)
            self._held_records += len(kept)
