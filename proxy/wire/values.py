"""Decoded JSON read on the assumption that any value may be null or of the wrong type."""

import math
from functools import lru_cache
from typing import Any

from loop_guard.calls import ToolCall, ToolSpec
from proxy.wire.density import has_too_many_values
from proxy.wire.jsontext import canonical, load

Json = dict[str, Any]

MAX_COUNT = 2**31 - 1
"""No call uses more tokens than this; a larger count is a fault, and would overflow a column."""
_SHORT_CHARS = 2000
_LONGEST_NAME = 256


def string(value: Any) -> str:
    return value if type(value) is str else ""


def short(value: Any) -> str:
    """A name or an id that is kept after its call."""
    return string(value)[:_LONGEST_NAME]


def mapping(value: Any) -> Json:
    return value if type(value) is dict else {}


def mappings(value: Any) -> list[Json]:
    """The objects of a list. Gemini takes a lone object wherever it takes a list."""
    if type(value) is list:
        return [entry for entry in value if type(entry) is dict]
    return [value] if type(value) is dict else []


def number(value: Any) -> int | None:
    """A count, also as 12.0 or "12": protobuf's JSON and lax servers take both."""
    if type(value) is int:
        return value if 0 <= value <= MAX_COUNT else None
    if type(value) is float:
        return number(math.ceil(value))
    if type(value) is str and len(value) < 12 and value.isdecimal():
        return number(int(value))
    return None


def count(value: Any) -> int:
    return (number(value) or 0) if value else 0


def count_pair(first: Any, second: Any) -> tuple[int, int] | None:
    """Input and output tokens. One may be left out; when both are, or one is nonsense, usage is unknown."""
    if first is None and second is None:
        return None
    one, two = 0 if first is None else number(first), 0 if second is None else number(second)
    return None if one is None or two is None else (one, two)


def nonzero(**counts: int) -> dict[str, int] | None:
    return {unit: amount for unit, amount in counts.items() if amount} if any(counts.values()) else None


def tool_call(name: Any, arguments: Any, call_id: Any, group: Any = "") -> ToolCall:
    """Arguments come as JSON text or as an object, and clients write them anew when they echo a call."""
    if type(arguments) is str and arguments:
        text = _respelled_lately(arguments) if len(arguments) < _SHORT_CHARS else _respelled(arguments)
    else:
        text = canonical(arguments) if arguments else "{}"
    return ToolCall(string(name), text, string(call_id), short(group) if group else "")


def _respelled(arguments: str) -> str:
    value = None if has_too_many_values(data := arguments.encode()) else load(data)
    return arguments if value is None else canonical(value) or arguments


_respelled_lately = lru_cache(maxsize=512)(_respelled)
"""A reply's calls come back in the next request."""


def tool_spec(tool: Json, schema: Any) -> ToolSpec:
    return ToolSpec(string(tool.get("name")), string(tool.get("description")), mapping(schema) or None)


def error_text(error: Any) -> str:
    """The message of an `error` field, which is an object or a string."""
    if type(error) is not dict:
        return (string(error) or canonical(error)) if error else ""
    text = string(error.get("message")) or (canonical(error) if any(error.values()) else "")
    # OpenRouter says "Provider returned error" and keeps the cause apart.
    cause = string(mapping(error.get("metadata")).get("raw"))
    return f"{text}: {cause}" if cause else text
