"""Message bodies, one for each key. A key is found by its first eight bytes, which scan as an integer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import zstandard
from duckdb import DuckDBPyConnection
from msgspec import Struct, json
from msgspec.structs import replace

from collector.seen import Seen
from collector.tables import among
from loop_guard.calls import Message
from loop_guard.records import Content

MAX_CONTENT_BYTES = 32 << 20
"""A message that does not fit DuckDB's memory limit would hold up every record behind it."""
_PACKED_FROM_BYTES = 512
"""DuckDB copies a value several times on its way to disk, so packing it first saves CPU as well as space."""
_PART_BYTES = 8192
"""DuckDB reads 2,048 rows at once, and fails when they do not fit its memory limit."""
_MAX_FOUND = 20_000
_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
"""What a packed body starts with. Any other is a JSON object."""
_MESSAGE = json.Decoder(Message)


class ContentRow(Struct, gc=False):
    seq: int
    trace_id: str
    key_prefix: int
    key: bytes
    size_bytes: int
    """Of the whole message, on its first part."""
    body: bytes
    part: int = 0


def key_prefix(key: bytes) -> int:
    return int.from_bytes(key[:8], signed=True)


def load_bodies(db: DuckDBPyConnection, keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """A key with no content (not captured, pruned or deleted) is left out."""
    places = _locate(db, keys)
    if not places:
        return {}
    rows = db.execute(f"SELECT key, part, body FROM contents WHERE {among('seq', places.values())}")
    return put_together(rows.fetchall())


def put_together(parts: Iterable[tuple[Any, ...]]) -> dict[bytes, bytes]:
    """Messages as JSON, from the `key`, `part` and `body` of all their rows."""
    bodies: dict[bytes, bytes] = {}
    long: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for key, part, body in parts:
        if part:
            long[key][part] = body
        else:
            bodies[key] = body
    for key, rest in long.items():
        bodies[key] += b"".join([rest[part] for part in sorted(rest)])
    unpack = zstandard.ZstdDecompressor().decompress
    return {key: unpack(body) if body.startswith(_ZSTD_FRAME) else body for key, body in bodies.items()}


def load_messages(db: DuckDBPyConnection, keys: Iterable[bytes]) -> dict[bytes, Message]:
    return {key: _MESSAGE.decode(body) for key, body in load_bodies(db, keys).items()}


class Index:
    """Tells which messages the table lacks, nearly always with no scan, whose cost grows with the store."""

    def __init__(self) -> None:
        self.prefixes = Seen("SELECT key_prefix FROM contents", 1e-5)
        self._found: set[bytes] = set()
        """Keys that came again, as a system prompt does with each run."""

    def forget(self) -> None:
        """After rows have been deleted or rolled back."""
        self._found.clear()

    def new_rows(
        self, db: DuckDBPyConnection, contents: Sequence[Content], seqs: Sequence[int]
    ) -> list[ContentRow]:
        if len(self._found) > _MAX_FOUND:
            self.forget()
        rows: dict[bytes, ContentRow] = {}
        for seq, content in zip(seqs, contents, strict=True):
            key, size_bytes = content.key, len(content.body)
            if key not in rows and key not in self._found and size_bytes <= MAX_CONTENT_BYTES:
                rows[key] = ContentRow(seq, content.trace_id, key_prefix(key), key, size_bytes, content.body)
        doubtful = self.prefixes.among([row.key_prefix for row in rows.values()])
        for key in _locate(db, [key for key, row in rows.items() if row.key_prefix in doubtful]):
            self._found.add(key)
            del rows[key]
        self.prefixes.add([row.key_prefix for row in rows.values()])
        _pack([row for row in rows.values() if row.size_bytes >= _PACKED_FROM_BYTES])
        return [
            part
            for row in rows.values()
            for part in ((row,) if len(row.body) <= _PART_BYTES else _parts(row))
        ]


def _parts(row: ContentRow) -> Iterator[ContentRow]:
    for part, start in enumerate(range(0, len(row.body), _PART_BYTES)):
        size_bytes = 0 if part else row.size_bytes
        yield replace(row, part=part, size_bytes=size_bytes, body=row.body[start : start + _PART_BYTES])


def count_too_large(contents: Sequence[Content]) -> int:
    return sum([len(content.body) > MAX_CONTENT_BYTES for content in contents])


def _pack(rows: list[ContentRow]) -> None:
    """In one call: each call gives up the GIL, and getting it back costs more than packing a message."""
    if rows:
        frames = zstandard.ZstdCompressor(level=-1).multi_compress_to_buffer([row.body for row in rows])
        for index, row in enumerate(rows):
            row.body = frames[index].tobytes()


def _locate(db: DuckDBPyConnection, keys: Iterable[bytes]) -> dict[bytes, int]:
    wanted = set(keys)
    if not wanted:
        return {}
    rows = db.execute(f"SELECT key, seq FROM contents WHERE {among('key_prefix', map(key_prefix, wanted))}")
    return {key: seq for key, seq in rows.fetchall() if key in wanted}
