"""Cutting a byte stream into events. Nothing here knows a format."""

import re

from proxy.wire.encoding import TooLargeError

MAX_EVENT_BYTES = 64 * 1024 * 1024
"""The last event of a Responses stream holds the whole reply, generated images included."""

BLANK_LINES = (b"\n\n", b"\n\r\n", b"\r\r")
_EVENT_END = re.compile(b"|".join(BLANK_LINES))
_IN_STRING = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_TO_NEXT_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)


def _check_size(held: bytearray) -> None:
    if len(held) > MAX_EVENT_BYTES:
        raise TooLargeError(f"one event of the stream is over {MAX_EVENT_BYTES:,} bytes")


class EventFramer:
    """Server-sent events."""

    def __init__(self) -> None:
        self.held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """The events that are now complete, in one piece."""
        held = self.held
        start = max(len(held) - 2, 0)
        held += chunk
        end = max((at + len(b) for b in BLANK_LINES if (at := held.rfind(b, start)) >= 0), default=0)
        events = bytes(held[:end])
        del held[:end]
        _check_size(held)
        return events


def split_events(events: bytes) -> list[bytes]:
    """Each event with its blank line, so that joining them gives the input."""
    ends = [0, *(match.end() for match in _EVENT_END.finditer(events))]
    return [events[start:end] for start, end in zip(ends, [*ends[1:], None], strict=True)]


def event_data(events: bytes) -> list[bytes]:
    """The data of each event. Only CR and LF end a line: U+2028 is text."""
    found: list[bytes] = []
    lines: list[bytes] = []
    for line in events.splitlines():
        if not line:
            if lines:
                found.append(b"\n".join(lines))
                lines = []
        elif line[:5] == b"data:":
            lines.append(line[5:])
    return [*found, b"\n".join(lines)] if lines else found


def write_event(data: bytes, name: str = "") -> bytes:
    return (b"event: %b\n" % name.encode() if name else b"") + b"data: %b\n\n" % data


class ObjectFramer:
    """The outermost objects of a JSON text: the elements of an array, or a plain reply."""

    def __init__(self) -> None:
        self._held = bytearray()
        self._scanned = 0
        self._depth = 0
        self._in_string = False

    def feed(self, chunk: bytes) -> list[bytes]:
        held, at, objects = self._held, self._scanned, []
        held += chunk
        while True:
            skipped = (_IN_STRING if self._in_string else _TO_NEXT_BRACE).match(held, at)
            at = skipped.end() if skipped else at
            mark = held[at : at + 1]
            if not mark or mark == b"\\":
                break
            at += 1
            if mark == b'"':
                self._in_string = not self._in_string
            elif mark == b"{":
                if not self._depth:
                    del held[: at - 1]
                    at = 1
                self._depth += 1
            elif self._depth:
                self._depth -= 1
                if not self._depth:
                    objects.append(bytes(held[:at]))
                    del held[:at]
                    at = 0
        self._scanned = at
        _check_size(held)
        return objects
