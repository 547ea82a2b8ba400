"""Content codings, undone without ever inflating past a limit."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

import brotli  # type: ignore[import-untyped]

from proxy.wire.base import UnreadableError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MAX_CODINGS = 3


class TooLargeError(Exception):
    """Input past a stated limit. The message names the limit."""


class _Frames:
    """zlib's and zstd's decoders read one frame each, and a body may be several."""

    def __init__(self, new_frame: Callable[[bytes], Any]) -> None:
        self._new_frame = new_frame
        self._frame: Any = None

    @property
    def is_whole(self) -> bool:
        return self._frame is None

    def read(self, data: bytes, most_bytes: int) -> bytes:
        output, at = bytearray(), 0
        while at < len(data) and len(output) < most_bytes:
            # In slices, because what follows a frame is copied, and a body may be all tiny frames.
            piece = data[at : at + 16384]
            self._frame = self._frame or self._new_frame(piece)
            output += self._frame.decompress(piece, most_bytes - len(output))
            at += len(piece)
            if self._frame.eof:
                at -= len(self._frame.unused_data)
                self._frame = None
        return bytes(output)


class _Brotli:
    def __init__(self) -> None:
        self._decoder = brotli.Decompressor()

    @property
    def is_whole(self) -> bool:
        return bool(self._decoder.is_finished())

    def read(self, data: bytes, most_bytes: int) -> bytes:
        # The library's limit is loose: it may fill a buffer of twice the size. Small steps keep it tight.
        output = bytearray()
        while len(output) < most_bytes and (piece := self._decoder.process(data, output_buffer_limit=32768)):
            output += piece
            data = b""
        return bytes(output)


def _deflate_frame(start: bytes) -> Any:
    """`deflate` means zlib's wrapping, whose first byte ends in 8, but some servers send the bare stream."""
    return zlib.decompressobj(zlib.MAX_WBITS if start[0] & 0x0F == 8 else -zlib.MAX_WBITS)


def _stage(coding: str) -> _Frames | _Brotli:
    if coding in ("gzip", "x-gzip"):
        return _Frames(lambda _: zlib.decompressobj(zlib.MAX_WBITS | 16))
    if coding == "deflate":
        return _Frames(_deflate_frame)
    if coding == "zstd":
        return _Frames(lambda _: zstd.ZstdDecompressor())
    if coding == "br":
        return _Brotli()
    raise UnreadableError(f"the content encoding {coding[:40]!r} is not one of gzip, deflate, br and zstd")


class Decoder:
    """Decodes a body as it arrives. The limit is on all of its output together."""

    def __init__(self, content_encoding: str, limit_bytes: int) -> None:
        words = [word.strip() for word in content_encoding.lower().split(",")]
        self._codings = [word for word in reversed(words) if word not in ("", "identity")]
        if len(self._codings) > _MAX_CODINGS:
            raise UnreadableError(f"the body has more than {_MAX_CODINGS} content encodings")
        self._stages = [_stage(coding) for coding in self._codings]
        self._limit_bytes = limit_bytes
        self._room_bytes = [limit_bytes] * max(len(self._stages), 1)

    @property
    def is_whole(self) -> bool:
        """False while the compressed data has not reached its own end."""
        return all(stage.is_whole for stage in self._stages)

    def feed(self, chunk: bytes) -> bytes:
        if not self._stages:
            self._use_room(0, chunk)
        for index, stage in enumerate(self._stages):
            try:
                chunk = stage.read(chunk, self._room_bytes[index] + 1)
            except (zlib.error, zstd.ZstdError, brotli.error):
                raise UnreadableError(f"the body is not valid {self._codings[index]}") from None
            self._use_room(index, chunk)
        return chunk

    def _use_room(self, index: int, output: bytes) -> None:
        self._room_bytes[index] -= len(output)
        if self._room_bytes[index] < 0:
            raise TooLargeError(f"the body is over {self._limit_bytes:,} bytes once decoded")


def decode(body: bytes, content_encoding: str, limit_bytes: int) -> bytes:
    if not body or (not content_encoding and len(body) <= limit_bytes):
        return body
    decoder = Decoder(content_encoding, limit_bytes)
    decoded = decoder.feed(body)
    if not decoder.is_whole:
        raise UnreadableError("the compressed body is cut short")
    return decoded
