"""Message bodies, one for each key. A key is found by its first eight bytes, which scan as an integer."""

import sys
from collections.abc import Iterable
from functools import partial

from duckdb import DuckDBPyConnection
from msgspec import json

from collector.seen import Seen
from collector.tables import among, append
from loop_guard.calls import Message
from loop_guard.records import Content

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_PACKED_FROM_BYTES = 512
"""DuckDB copies a value several times on its way to disk, so packing it first saves CPU as well as space."""
_MESSAGE = json.Decoder(Message)
_COLUMNS = ("seq", "trace_id", "key_prefix", "key", "size_bytes", "body")


def key_prefix(key: bytes) -> int:
    return int.from_bytes(key[:8], signed=True)


def load_bodies(db: DuckDBPyConnection, keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """A key with no content (not captured, pruned or deleted) is left out."""
    places = _locate(db, keys)
    if not places:
        return {}
    rows = db.execute(f"SELECT key, body FROM contents WHERE {among('seq', places.values())}").fetchall()
    return {key: unpacked(body) for key, body in rows}


def unpacked(body: bytes) -> bytes:
    """A stored body is a JSON object, or a zstd frame that holds one."""
    return zstd.decompress(body) if body.startswith(b"\x28\xb5\x2f\xfd") else body


def load_messages(db: DuckDBPyConnection, keys: Iterable[bytes]) -> dict[bytes, Message]:
    return {key: _MESSAGE.decode(body) for key, body in load_bodies(db, keys).items()}


def add_contents(db: DuckDBPyConnection, contents: list[tuple[int, Content]], stored: Seen) -> None:
    """`stored` holds key prefixes, and spares most batches a scan."""
    rows = {
        c.key: (seq, c.trace_id, key_prefix(c.key), c.key, len(c.body), c.body)
        for seq, c in reversed(contents)
    }
    for key in _locate(db, [key for key, row in rows.items() if row[2] in stored]):
        del rows[key]
    if rows:
        stored.add([row[2] for row in rows.values()])
        pack = partial(zstd.ZstdCompressor(level=-1).compress, mode=zstd.ZstdCompressor.FLUSH_FRAME)
        packed = (
            (*row[:-1], pack(row[-1])) if len(row[-1]) >= _PACKED_FROM_BYTES else row
            for row in reversed(rows.values())
        )
        append(db, "contents", _COLUMNS, packed)


def _locate(db: DuckDBPyConnection, keys: Iterable[bytes]) -> dict[bytes, int]:
    wanted = set(keys)
    if not wanted:
        return {}
    rows = db.execute(f"SELECT key, seq FROM contents WHERE {among('key_prefix', map(key_prefix, wanted))}")
    return {key: seq for key, seq in rows.fetchall() if key in wanted}
