"""Masks what a project's own patterns match. They see text as it was written, with no JSON escapes."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import re2
from msgspec import DecodeError, json

from loop_guard.calls import Message
from loop_guard.secret_shapes import MASK

_MESSAGE = json.Decoder(Message)


class Patterns:
    def __init__(self, patterns: tuple[str, ...]) -> None:
        self._compiled = [re2.compile(pattern.encode()) for pattern in patterns]

    def in_message(self, body: bytes) -> bytes:
        message = _MESSAGE.decode(body)
        # A list of tools is read back by its fields, so it must stay a list.
        message.text = self.in_text(message.text, keep_shape=message.role == "other")
        for call in message.calls:
            call.arguments = self.in_text(call.arguments)
        for result in message.results:
            result.text = self.in_text(result.text)
        return json.encode(message)

    def in_text(self, text: str, keep_shape: bool = False) -> str:
        """JSON stays JSON. If a match cuts across its syntax, the masked text becomes one JSON string."""
        value = _parsed(text)
        if value is None:
            return self._plain(text)
        try:
            if (changed := _each_leaf(value, self._plain)) != value:
                text = json.encode(changed).decode()
        except RecursionError:
            keep_shape = False
        whole = self._plain(text)
        if whole == text or _parsed(whole) is not None:
            return whole
        return text if keep_shape else json.encode(whole).decode()

    def _plain(self, text: str) -> str:
        data = text.encode(errors="replace")
        for pattern in self._compiled:
            if pattern.search(data):
                data = pattern.sub(lambda found: MASK.encode() if found.group() else b"", data)
        return data.decode(errors="replace")


@lru_cache(maxsize=64)
def compiled(patterns: tuple[str, ...]) -> Patterns:
    return Patterns(patterns)


def _parsed(text: str) -> Any:
    try:
        return json.decode(text) if text.lstrip().startswith(("{", "[")) else None
    except (DecodeError, RecursionError):
        return None


def _each_leaf(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_leaf(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_leaf(item, change) for item in value]
    if value is None or isinstance(value, bool):
        return value
    changed = change(text := str(value))
    return value if changed == text else changed
