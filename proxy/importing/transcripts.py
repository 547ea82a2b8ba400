"""A conversation as people log it: an object with `messages`."""

from typing import Any

import msgspec
from msgspec import Struct

from loop_guard.calls import Reader
from proxy.wire import anthropic, chat
from proxy.wire.values import mappings

MAX_MESSAGES = 50_000
_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class Transcript(Struct):
    messages: list[dict[str, Any]]
    id: Any = None
    model: str | None = None
    success: bool | None = None
    system: Any = None
    tools: list[Any] | None = None

    def reader(self) -> Reader:
        """The two forms differ only in how they write tool calls."""
        blocks = (block for message in self.messages for block in mappings(message.get("content")))
        return anthropic.WIRE if any(block.get("type") == "tool_use" for block in blocks) else chat.WIRE


def read_transcript(row: Any) -> Transcript:
    """Raises ValueError, which says what is wrong."""
    if not isinstance(row, dict) or "messages" not in row:
        raise ValueError("it is not an object with `messages`")
    transcript = msgspec.convert(row, Transcript, strict=False)
    if len(transcript.messages) > MAX_MESSAGES:
        raise ValueError(f"it has more than {MAX_MESSAGES:,} messages")
    for number, message in enumerate(transcript.messages, 1):
        if (role := message.get("role")) not in _ROLES:
            raise ValueError(f"message {number} has the role {role!r:.40}, not one of {', '.join(_ROLES)}")
        if not isinstance(message.get("content"), str | list | None) and role not in ("tool", "function"):
            raise ValueError(f"the content of message {number} is neither text nor a list of parts")
        calls = message.get("tool_calls") or []
        if not isinstance(calls, list) or not all(_is_call(call) for call in calls):
            raise ValueError(f"each of the tool_calls of message {number} needs a `function` with a `name`")
    if not any(message["role"] == "assistant" for message in transcript.messages):
        raise ValueError("it has no assistant message, so no step")
    return transcript


def _is_call(call: Any) -> bool:
    match call:
        case {"function": {"name": str()}} | {"custom": {"name": str()}}:
            return True
    return False
