"""A history as the upstream gets it, with the run's edits repeated.

An agent's next request mostly adds to its last, so only what follows the first difference is gone through.
"""

from collections import defaultdict
from functools import cached_property
from weakref import WeakValueDictionary

from msgspec import Struct

from loop_guard.calls import OWN_TEXT, Message, Splice
from loop_guard.hashes import hash63
from loop_guard.history import History, common_length
from loop_guard.records import Edit

Slot = tuple[int, int]
"""A result's id, and how many equal results come before it."""


class _Entry(Struct, weakref=True):
    slots: dict[int, Slot]
    """By the result's index in its message."""
    edits: tuple[tuple[int, Edit], ...]
    saved_tokens: int
    sent: bytes = b""


class Edits:
    """Those of a run."""

    def __init__(self) -> None:
        self.in_order: list[Edit] = []
        self.by_slot: dict[Slot, list[Edit]] = {}

    @cached_property
    def entries(self) -> WeakValueDictionary[bytes, _Entry]:
        """By digest, those that some agent's history has. A fork then needs no copy of its parent's."""
        return WeakValueDictionary()

    def add(self, edit: Edit) -> None:
        self.in_order.append(edit)
        self.by_slot.setdefault((edit.result_id, edit.occurrence), []).append(edit)


class EditedHistory:
    def __init__(self, edits: Edits, family: int) -> None:
        self.sent: dict[int, bytes] = {}
        """The entries that have edits, by place."""
        self.saved_tokens = 0
        self._edits, self._edits_taken, self._family = edits, 0, family
        self._digests: list[bytes] = []
        self._entries: list[_Entry] = []
        self._counts: dict[int, int] = {}

    def slot(self, place: int, index: int) -> Slot:
        return self._entries[place].slots[index]

    def follow(self, history: History) -> None:
        """Catches up with this history, and with the edits made since the last one."""
        # A client that rewrites an early entry sends the later ones as they were.
        kept = common_length(self._digests, history.digests)
        dropped = dict(self._drop_last() for _ in range(kept, len(self._digests)))
        for edit in self._edits.in_order[self._edits_taken :]:
            while self._counts.get(edit.result_id, 0) > edit.occurrence:
                dropped.update([self._drop_last()])
        self._edits_taken = len(self._edits.in_order)
        for place in range(len(self._digests), len(history.digests)):
            digest = history.digests[place]
            self._add(history, place, dropped.get(digest) or self._edits.entries.get(digest))

    def _drop_last(self) -> tuple[bytes, _Entry]:
        entry = self._entries.pop()
        self.sent.pop(len(self._entries), None)
        self.saved_tokens -= entry.saved_tokens
        for result_id, _ in entry.slots.values():
            if count := self._counts.pop(result_id) - 1:
                self._counts[result_id] = count
        return self._digests.pop(), entry

    def _add(self, history: History, place: int, before: _Entry | None) -> None:
        ids = {i: slot[0] for i, slot in before.slots.items()} if before else _ids(history.message(place))
        entry = _Entry({}, (), 0)
        for index, result_id in ids.items():
            slot = entry.slots[index] = result_id, self._counts.get(result_id, 0)
            self._counts[result_id] = slot[1] + 1
            for edit in self._edits.by_slot.get(slot, ()):
                if edit.family in (None, self._family):
                    entry.edits += ((index, edit),)
                    entry.saved_tokens += edit.removed_tokens
        if entry.edits:
            self.sent[place] = entry.sent = (
                before.sent if before and before.edits == entry.edits else _edit(history, place, entry)
            )
        if before == entry:
            entry = before
        self._edits.entries[history.digests[place]] = entry
        self._digests.append(history.digests[place])
        self._entries.append(entry)
        self.saved_tokens += entry.saved_tokens


def _ids(message: Message) -> dict[int, int]:
    """Of each text that could have been edited."""
    if message.role == "user" and not message.results:
        return {OWN_TEXT: hash63(f"\0{message.text}")}
    return {index: hash63(f"{result.call_id}\0{result.text}") for index, result in enumerate(message.results)}


def _edit(history: History, place: int, entry: _Entry) -> bytes:
    splices = defaultdict(list)
    for index, edit in sorted(entry.edits, key=lambda pair: pair[1].start):
        splices[index].append(Splice(edit.start, edit.end, edit.note))
    return history.request.reader.edit_item(history.request.items[place], splices)
