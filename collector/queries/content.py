"""Stored messages as views, cut to a size that a page can carry."""

from collections.abc import Mapping
from dataclasses import dataclass

from loop_guard.calls import OWN_TEXT, Message, Role, ToolCall
from loop_guard.records import KEY_BYTES
from loop_guard.text_actions import find_actions

MAX_CHARS = 20_000
BRIEF_CHARS = 240


@dataclass(kw_only=True)
class Text:
    """The start and the end of a text, with `left_out` characters between them."""

    text: str
    left_out: int = 0
    tail: str = ""


@dataclass(kw_only=True)
class CallText:
    id: str
    name: str
    arguments: Text


@dataclass(kw_only=True)
class ResultText:
    call_id: str
    name: str
    is_error: bool
    text: Text


@dataclass(kw_only=True)
class Attachment:
    """Only its kind and size are kept."""

    kind: str
    size_bytes: int


@dataclass(kw_only=True)
class MessageView:
    role: Role
    text: Text
    calls: list[CallText]
    results: list[ResultText]
    media: list[Attachment]


def split_keys(keys: bytes) -> list[bytes]:
    return [keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)]


def brief(text: str) -> str:
    line = " ".join(text[: BRIEF_CHARS * 4].split())
    return line if len(line) <= BRIEF_CHARS and len(text) <= BRIEF_CHARS * 4 else line[:BRIEF_CHARS] + "…"


def clip(text: str, max_chars: int) -> Text:
    """A tool's verdict is usually at the end of its output, so the end is kept too."""
    if len(text) <= max_chars:
        return Text(text=text)
    tail = max_chars // 4
    return Text(text=text[: max_chars - tail], left_out=len(text) - max_chars, tail=text[len(text) - tail :])


def message_views(
    keys: list[bytes], messages: Mapping[bytes, Message], max_chars: int
) -> list[MessageView | None]:
    """None stands for a message whose content is not kept."""
    return [_view(messages[key], max_chars) if key in messages else None for key in keys]


def _view(message: Message, max_chars: int) -> MessageView:
    return MessageView(
        role=message.role,
        text=clip(message.text, max_chars),
        calls=[CallText(id=c.id, name=c.name, arguments=clip(c.arguments, max_chars)) for c in message.calls],
        results=[
            ResultText(call_id=r.call_id, name=r.name, is_error=r.is_error, text=clip(r.text, max_chars))
            for r in message.results
        ],
        media=[Attachment(kind=item.kind, size_bytes=item.size_bytes) for item in message.media],
    )


def call_in(message: Message | None, index: int) -> ToolCall | None:
    calls = (message.calls or find_actions(message.text)) if message else ()
    return calls[index] if 0 <= index < len(calls) else None


def result_in(message: Message | None, index: int) -> str | None:
    if message is None or index >= len(message.results):
        return None
    return message.text if index == OWN_TEXT else message.results[index].text
