"""Keeps a provider's key out of a reply. Providers quote a key that they reject, in any status."""

from collections.abc import AsyncIterator
from typing import cast

from aiohttp import StreamReader
from multidict import CIMultiDict, CIMultiDictProxy

from proxy.pipeline import MAX_REQUEST_BYTES
from proxy.upstreams import Source
from proxy.wire.encoding import Decoder

SHORTEST_SECRET = 12
"""A placeholder such as `EMPTY` is no secret, and masking it would garble the reply."""


def mask_reply(source: Source, secret: str) -> None:
    """The mask is as long as the key, so `Content-Length` stays true."""
    if len(secret) < SHORTEST_SECRET:
        return
    coding = source.headers.get("content-encoding")
    if coding or secret in "".join(source.headers.values()):
        mask = "*" * len(secret)
        headers = CIMultiDict((name, value.replace(secret, mask)) for name, value in source.headers.items())
        if coding:  # although we asked for none
            del headers["content-encoding"]
            headers.popall("content-length", None)
        source.headers = CIMultiDictProxy(headers)
    decoder = Decoder(coding, MAX_REQUEST_BYTES) if coding else None
    source.content = cast(StreamReader, MaskedBody(source.content, secret.encode(), decoder))


class MaskedBody:
    """As much of a `StreamReader` as the relay uses. It holds back only what may be the start of the key."""

    def __init__(self, content: StreamReader, secret: bytes, decoder: Decoder | None) -> None:
        self._content, self._secret, self._decoder = content, secret, decoder
        self._held = b""
        self.is_eof = content.is_eof

    def at_eof(self) -> bool:
        return self._content.at_eof() and not self._held

    async def readany(self) -> bytes:
        secret = self._secret
        while chunk := await self._content.readany():
            text = self._held + (self._decoder.feed(chunk) if self._decoder else chunk)
            text = text.replace(secret, b"*" * len(secret))
            end = _before_start_of(secret, text)
            self._held = text[end:]
            if end:
                return text[:end]
        rest, self._held = self._held, b""
        return rest

    async def iter_any(self) -> AsyncIterator[bytes]:
        while chunk := await self.readany():
            yield chunk


def _before_start_of(secret: bytes, text: bytes) -> int:
    if text[-1:] in secret:  # never so for a whole event, which ends with a line break
        for at in range(max(0, len(text) - len(secret) + 1), len(text)):
            if secret.startswith(text[at:]):
                return at
    return len(text)
