"""Reads a long request without scanning the history that an earlier one had, byte for byte.

The known part is cut out, and the format reads what is left. All that this changes is the time it takes.
"""

import re
import secrets

from msgspec import Struct
from xxhash import xxh3_128

from loop_guard.calls import Entries, Request
from proxy.wire.base import UnreadableError, Wire

LEAST_BYTES = 24_000
"""A shorter body is scanned in less time than it is looked up."""
MOST_BYTES = 8 << 20
MAX_KNOWN, MAX_KNOWN_BYTES = 256, 32 << 20
UNSETTLED = 2
"""Clients move cache marks along their last entries, so a marked one there will not come again."""
_PROBE_BYTES = 48
_SEPARATOR = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")


class _Known(Struct, gc=False):
    """A body's first `count` entries, which stand from `start` to `end`."""

    wire: Wire
    entries: Entries
    count: int
    start: int
    end: int
    probe: bytes = b""
    digest: bytes = b""
    """Of the body up to `end`."""
    telling: tuple[bytes, ...] = ()
    """Those of the entries that the format has to see."""


class Prefixes:
    def __init__(self) -> None:
        self._known: list[_Known] = []
        self._known_bytes = 0
        self._gap = b'"%s"' % secrets.token_hex(8).encode()

    def read_request(self, wire: Wire, body: bytes, path: str) -> Request:
        if not LEAST_BYTES <= len(body) <= MOST_BYTES:
            return wire.read_request(body, path)
        known, digest = self._take(wire, body)
        request = self._read_rest(known, body, path) if known else None
        if known is None or request is None:
            request, digest = wire.read_request(body, path), xxh3_128()
            if len(request.items) <= UNSETTLED:
                return request
            request.items = entries = Entries(map(bytes, request.items))
            known = _Known(wire, entries, 0, body.find(entries[0][:_PROBE_BYTES]), 0)
        self._extend(known, body, digest)
        return request

    def _take(self, wire: Wire, body: bytes) -> tuple[_Known | None, xxh3_128]:
        has, place = body.startswith, len(self._known)
        for known in reversed(self._known):
            place -= 1
            if has(known.probe, known.end - _PROBE_BYTES) and known.wire is wire:
                digest = xxh3_128(memoryview(body)[: known.end])
                if digest.digest() == known.digest:
                    self._known_bytes -= self._known.pop(place).end
                    return known, digest
        return None, xxh3_128()

    def _read_rest(self, known: _Known, body: bytes, path: str) -> Request | None:
        """None unless the cut turns out to be in the history: the same bytes can stand elsewhere."""
        view, at = memoryview(body), len(known.telling)
        rest = b"".join([view[: known.start], b",".join([*known.telling, self._gap]), view[known.end :]])
        try:
            request = known.wire.read_request(rest, path)
        except UnreadableError:
            return None
        if len(request.items) <= at or bytes(request.items[at]) != self._gap:
            return None
        known.entries = known.entries.first(known.count)
        known.entries += map(bytes, request.items[at + 1 :])
        request.body, request.items = body, known.entries
        return request

    def _extend(self, known: _Known, body: bytes, digest: xxh3_128) -> None:
        hashed, marks, settled = known.end, known.wire.history_marks, len(known.entries) - UNSETTLED
        for entry in known.entries[known.count :]:
            gap = _SEPARATOR.match(body, known.end) if known.count else None
            at = gap.end() if gap else known.start
            if at < 0 or not body.startswith(entry, at):
                return
            if any(map(entry.__contains__, marks)):
                if known.count >= settled:
                    break
                known.telling += (entry,)
            known.count, known.end = known.count + 1, at + len(entry)
        if known.end >= _PROBE_BYTES:
            digest.update(memoryview(body)[hashed : known.end])
            known.probe, known.digest = body[known.end - _PROBE_BYTES : known.end], digest.digest()
            self._known.append(known)
            self._known_bytes += known.end
            while len(self._known) > MAX_KNOWN or self._known_bytes > MAX_KNOWN_BYTES:
                self._known_bytes -= self._known.pop(0).end
