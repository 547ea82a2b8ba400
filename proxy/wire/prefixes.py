"""Reads and rewrites a long request without scanning the history that an earlier one had, byte for byte.

The known part is cut out, and only what is left is read. All that this changes is the time it takes.
"""

import re
import secrets
from collections import OrderedDict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128

from loop_guard.calls import Entries, Item, Request
from proxy.wire.base import Changes, UnreadableError, Wire
from proxy.wire.jsontext import elements

LEAST_BYTES = 24_000
"""A shorter body is scanned in less time than it is looked up."""
MOST_BYTES = 8 << 20
MAX_KNOWN_BYTES = 32 << 20
MAX_ALIKE = 32
"""Of starts that are filed together, as those are that differ only after a long system prompt."""
UNSETTLED = 2
"""Clients move cache marks along their last entries, so a marked one there will not come again."""
_PROBE_BYTES = 48
_STRIDE_BYTES = 4096
"""A known start is filed under the bytes at its last multiple of this, so a look-up tries few places."""
_OWN_BYTES = 2000
_ENTRY_BYTES = 250
"""What is kept of an entry: its place and two hashes."""
_SEPARATOR = re.compile(rb"[ \t\r\n]*,[ \t\r\n]*")
_GAP = b'"%s"' % secrets.token_hex(8).encode()
"""Stands for the entries that were cut out."""


class _Known(Struct, eq=False):
    """A body's first entries, which stand from `start` to `end`."""

    wire: Wire
    path: str
    start: int
    end: int = 0
    places: list[slice] = []
    digests: list[bytes] = []
    keys: list[bytes] = []
    probe: bytes = b""
    digest: bytes = b""
    """Of the body up to `end`."""
    telling: tuple[bytes, ...] = ()
    """Those of the entries that the format has to see."""
    rest: Request | None = None
    """The body as it read with entries cut out."""
    unsettled: object = None
    """The gist of its entries after `end`."""
    closing: bytes = b""
    """What followed its last entry."""
    size_bytes: int = 0
    landmark: tuple[int, bytes] = (0, b"")


class Prefixes:
    def __init__(self) -> None:
        self._known: OrderedDict[_Known, None] = OrderedDict()
        self._filed: dict[tuple[int, bytes], list[_Known]] = {}
        self._known_bytes = 0

    def read_request(self, wire: Wire, body: bytes, path: str) -> Request:
        if not LEAST_BYTES <= len(body) <= MOST_BYTES:
            return wire.read_request(body, path)
        known, digest = self._take(wire, body, path)
        hashed = known.end if known else 0
        request = _read_after(known, body) if known else None
        if known is None or request is None:
            request, digest, hashed = wire.read_request(body, path), xxh3_128(), 0
            if len(request.items) <= UNSETTLED:
                return request
            known = _Known(wire, path, body.find(bytes(request.items[0])[:_PROBE_BYTES]))
            if (entries := _extend(known, body, request.items, may_tell=True)) is None:
                return request
            request.items = entries
        if known.end >= _PROBE_BYTES:
            digest.update(memoryview(body)[hashed : known.end])
            known.digest = digest.digest()
            self._keep(known, body)
        return request

    def _take(self, wire: Wire, body: bytes, path: str) -> tuple[_Known | None, xxh3_128]:
        for at in range(len(body) - len(body) % _STRIDE_BYTES, -1, -_STRIDE_BYTES):
            for known in self._filed.get((at, body[at - _PROBE_BYTES : at]), ()):
                if body.endswith(known.probe, 0, known.end) and known.wire is wire and known.path == path:
                    digest = xxh3_128(memoryview(body)[: known.end])
                    if digest.digest() == known.digest:
                        self._forget(known)
                        return known, digest
        return None, xxh3_128()

    def _keep(self, known: _Known, body: bytes) -> None:
        at = known.end - known.end % _STRIDE_BYTES
        known.landmark = at, body[at - _PROBE_BYTES : at]
        known.probe = body[known.end - _PROBE_BYTES : known.end]
        known.size_bytes = _OWN_BYTES + len(known.places) * _ENTRY_BYTES + sum(map(len, known.telling))
        if known.rest:
            known.size_bytes += len(known.rest.body) + len(known.closing)
        self._known[known] = None
        self._known_bytes += known.size_bytes
        alike = self._filed.setdefault(known.landmark, [])
        alike.insert(0, known)
        if len(alike) > MAX_ALIKE:
            self._forget(alike[-1])
        while self._known_bytes > MAX_KNOWN_BYTES:
            self._forget(next(iter(self._known)))

    def _forget(self, known: _Known) -> None:
        del self._known[known]
        self._known_bytes -= known.size_bytes
        alike = self._filed[known.landmark]
        alike.remove(known)
        if not alike:
            del self._filed[known.landmark]


def rewrite(wire: Wire, request: Request, changes: Changes) -> bytes:
    entries, body = request.items, request.body
    if not isinstance(entries, Entries) or not entries.in_place:
        return wire.rewrite(request, changes)
    start, end = entries.places[0].start, entries.places[-1].stop
    rest = wire.rewrite(replace(request, body=b"".join([body[:start], _GAP, body[end:]])), changes)
    return rest.replace(_GAP, memoryview(body)[start:end], 1) if changes.items is None else rest


def _read_after(known: _Known, body: bytes) -> Request | None:
    """None unless the cut turns out to be in the history: the same bytes can stand elsewhere."""
    rest, may_tell = known.rest, True
    if rest and (added := _only_added(known, body)) is not None:
        may_tell = known.unsettled is not None
    else:
        view, at = memoryview(body), len(known.telling)
        parts: list[bytes | memoryview] = [
            view[: known.start],
            b",".join([*known.telling, _GAP]),
            view[known.end :],
        ]
        try:
            rest = known.wire.read_request(b"".join(parts), known.path)
        except UnreadableError:
            return None
        if len(rest.items) <= at or bytes(rest.items[at]) != _GAP:
            return None
        added = rest.items[at + 1 :]
    if (entries := _extend(known, body, added, may_tell)) is None:
        return None
    entries.in_place, last = True, entries.places[-1].stop
    known.rest, known.closing = rest, body[last:]
    known.unsettled = known.wire.gist(body[known.end : last]) if known.end < last else None
    return replace(rest, body=body, items=entries)


def _only_added(known: _Known, body: bytes) -> Sequence[Item] | None:
    """The entries after the known ones, in a body that otherwise reads as it did."""
    end = len(body) - len(known.closing)
    if end < known.end or not body.endswith(known.closing):
        return None
    listed = b"[[]%b]" % body[known.end : end]
    if known.wire.gist(listed) != known.unsettled:
        return None
    try:
        return elements(listed)[1:]
    except UnreadableError:
        return None


def _extend(known: _Known, body: bytes, added: Sequence[Item], may_tell: bool) -> Entries | None:
    """Finds the added entries in the body, and moves `known` past those that will come again."""
    count = len(known.places)
    if (count + len(added)) * _ENTRY_BYTES > MAX_KNOWN_BYTES:  # too many to keep
        return None
    places, end, settled = known.places.copy(), known.end, count + len(added) - UNSETTLED
    entries = Entries(body, places, known.digests[:count], known.keys[:count])
    for entry in added:
        at = gap.end() if places and (gap := _SEPARATOR.match(body, end)) else known.start
        if at < end or not body.startswith(entry, at):
            return None
        end = at + len(entry)
        marked = may_tell and known.wire.gist(body[at:end]) is not None
        if count == len(places) and not (marked and count >= settled):
            count, known.end = count + 1, end
            if marked:
                known.telling += (body[at:end],)
        places.append(slice(at, end))
    known.places = places if count == len(places) else places[:count]
    known.digests, known.keys = entries.digests, entries.keys
    return entries
