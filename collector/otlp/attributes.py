"""Sorts a span's attributes: credentials are dropped, and what may be users' text is set apart."""

import re
from functools import lru_cache
from typing import Any

from msgspec import json

from collector.otlp.decoding import Attributes, Span
from collector.otlp.usage import MAX_NAME_CHARS, NAMING_KEYS
from loop_guard.calls import ToolResult
from loop_guard.capture import MASK

MAX_PLAIN = 128
"""Attributes in a span's own row. Any more go with its text."""
MAX_CREDENTIALS = 32
_WINDOW_CHARS = 65_536
_LONGEST_SECRET = 8192

_PLAIN_KEYS = NAMING_KEYS | {
    "error.type",
    "gen_ai.agent.name",
    "gen_ai.conversation.id",
    "gen_ai.response.finish_reasons",
    "gen_ai.tool.call.id",
    "gen_ai.tool.name",
    "gen_ai.tool.type",
    "http.request.method",
    "server.address",
    "tool.name",
}
"""Text under any other key is taken to be content."""

_SECRET_WORDS = (
    "authorization|api[-_.]?key|access[-_.]?key|private[-_.]?key|secret[-_.]?key|subscription[-_.]?key"
    "|secret|password|passwd|cookie|credentials?|token"
)
_SECRET_KEY = re.compile(f"(?:{_SECRET_WORDS})$")
_SECRET_IN_TEXT = re.compile(
    rf"""(?:bearer\ (?=[\w.~+/=-]{{12}})
        | [?&](?:key|sig|x-amz-signature|x-goog-signature)=
        | (?:{_SECRET_WORDS})(?:\\?["']\ ?:\ ?\\?["']|=|:\ (?=[\w.~+/=-]{{20}}|basic\ ))
          (?:bearer\ |basic\ )?
        | ://[\w.%-]{{0,64}}:(?=[^\s/@"'\\]{{1,256}}@)
    )([^\s"'\\&@,;]{{4,}})""",
    re.VERBOSE | re.ASCII,
)
_MARKS = ("bearer ", "authorization", "key", "secret", "passw", "cookie", "credential", "token", "sig", "://")
"""Text with none of these needs no closer look."""


class Sorter:
    """For one request."""

    def __init__(self, known_credentials: tuple[str, ...]) -> None:
        self.credentials = list(known_credentials)
        """With those found under a credential's name, since they may be quoted elsewhere too."""

    def sort(self, span: Span) -> tuple[str, tuple[ToolResult, ...]]:
        """`ReportedSpan.attributes`, and the text by name."""
        plain: Attributes = {}
        texts = {"status": span.status_message} if span.status_message else {}
        for key, value in self._without_secrets(span.attributes).items():
            is_number = value is None or isinstance(value, int | float)
            if len(plain) < MAX_PLAIN and len(key) <= MAX_NAME_CHARS and (is_number or key in _PLAIN_KEYS):
                plain[key] = value if is_number else self.masked(_as_text(value))[:MAX_NAME_CHARS]
            else:
                texts[key] = _as_text(value)
        for number, (name, attributes) in enumerate(span.events, 1):
            # Logs arrive as events whose name is the whole line.
            texts[f"event {number}"] = _as_text(
                {"name": name, "attributes": self._without_secrets(attributes)}
            )
        named = tuple(ToolResult(self.masked(text), name=key) for key, text in texts.items())
        return json.encode(plain).decode(), named

    def masked(self, text: str) -> str:
        for credential in self.credentials:
            text = text.replace(credential, MASK)
        # Offsets must hold, which `lower` does not promise outside ASCII.
        lower = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
        if not any(mark in lower for mark in _MARKS):
            return text
        pieces, at = [], 0
        for start in range(0, len(text), _WINDOW_CHARS):  # a search holds the GIL
            end = start + _WINDOW_CHARS
            for match in _SECRET_IN_TEXT.finditer(lower, max(at, start), end + _LONGEST_SECRET):
                if match.start() < end:
                    pieces += [text[at : match.start(1)], MASK]
                    at = match.end(1)
        return "".join([*pieces, text[at:]])

    def _without_secrets(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._without_secrets(item) for item in value]
        if not isinstance(value, dict):
            return value
        return {
            key: self._dropped(item) if _is_secret(key[-32:]) else self._without_secrets(item)
            for key, item in value.items()
        }

    def _dropped(self, value: Any) -> Any:
        """A number stays: `time_to_first_token` is no secret."""
        for given in value if isinstance(value, list) else [value]:
            secret = given.rpartition(" ")[2] if isinstance(given, str) else ""
            if (
                len(secret) >= 12
                and len(self.credentials) < MAX_CREDENTIALS
                and secret not in self.credentials
            ):
                self.credentials.append(secret)
        return value if isinstance(value, int | float) else MASK


@lru_cache(maxsize=4096)
def _is_secret(key: str) -> bool:
    return bool(_SECRET_KEY.search(key.lower()))


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()
