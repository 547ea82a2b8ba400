"""Hashes that are stored as signed 64-bit integers."""

from xxhash import xxh3_64_intdigest


def hash63(data: bytes | str) -> int:
    return xxh3_64_intdigest(data.encode(errors="replace") if isinstance(data, str) else data) >> 1
