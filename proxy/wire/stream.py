"""Watching a streamed reply while it is forwarded.

Between the first token and the end nobody needs to know what an event says, so events are put aside and
parsed in batches. A search for a few bytes tells which ones cannot wait; parsing them has the last word.
"""

from collections.abc import Callable

from loop_guard.calls import Reply
from proxy.wire.framing import BLANK_LINES, EventFramer, ObjectFramer, event_data, split_events

BATCH_BYTES = 32 * 1024
_LEADING = b" \t\r\n\xef\xbb\xbf"


class Assembler:
    """A format's part in reading a stream: it builds the reply from the data of each event."""

    started = False
    done = False
    end_marks: tuple[bytes, ...] = ()
    """Every event that ends the reply holds one of these. Others may too."""

    def add(self, data: bytes) -> None:
        raise NotImplementedError

    def reply(self) -> Reply:
        raise NotImplementedError

    def without_usage(self, events: bytes) -> bytes:
        """Whole events, less any that only answers our own request for usage."""
        return events


def drop_events(events: bytes, is_unwanted: Callable[[bytes], bool]) -> bytes:
    return b"".join(e for e in split_events(events) if not any(map(is_unwanted, event_data(e))))


class Stream:
    """The `StreamReader` of every format."""

    def __init__(self, assembler: Assembler, read_reply: Callable[[bytes], Reply], hide_usage: bool) -> None:
        self.started = False
        self.done = False
        self._assembler = assembler
        self._read_reply = read_reply
        self._hide_usage = hide_usage
        self._opening = b""
        self._are_events = False
        self._events = EventFramer()
        self._objects = ObjectFramer()
        self._batch = bytearray()
        self._plain: Reply | None = None

    def feed(self, chunk: bytes) -> bytes:
        if not self._are_events:
            return self._feed_json(chunk) if self._opening else self._feed_first(chunk)
        framer, assembler = self._events, self._assembler
        events = chunk if not framer.held and chunk.endswith(BLANK_LINES) else framer.feed(chunk)
        self._batch += events
        if not self.started or len(self._batch) > BATCH_BYTES:
            self._parse_batch()
        else:
            for mark in assembler.end_marks:
                if events.find(mark) >= 0:
                    self._parse_batch()
                    break
        return assembler.without_usage(events) if self._hide_usage else chunk

    def flush(self) -> bytes:
        rest = bytes(self._events.held)
        self._events.held.clear()
        self._batch += rest
        self._parse_batch()
        return self._assembler.without_usage(rest) if self._hide_usage else b""

    def reply(self) -> Reply:
        self._parse_batch()
        return self._plain or self._assembler.reply()

    def _feed_first(self, chunk: bytes) -> bytes:
        content = chunk.lstrip(_LEADING)
        if not content:
            return chunk
        self._opening = content[:1]
        self._are_events = self._opening not in b"[{"
        return chunk[: -len(content)] + self.feed(content)

    def _feed_json(self, chunk: bytes) -> bytes:
        objects = self._objects.feed(chunk)
        if self._opening == b"[":
            self._add(objects)
        elif objects and not self._plain:
            self._plain = self._read_reply(objects[0])
            self.started, self.done = not self._plain.error, True
        return chunk

    def _parse_batch(self) -> None:
        if self._batch:
            self._add(event_data(bytes(self._batch)))
            self._batch.clear()

    def _add(self, events: list[bytes]) -> None:
        assembler = self._assembler
        for data in events:
            assembler.add(data)
        self.started, self.done = assembler.started, assembler.done
