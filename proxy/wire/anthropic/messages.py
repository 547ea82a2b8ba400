"""One Anthropic message, in a history or in a reply."""

from typing import Any

from loop_guard.calls import OWN_TEXT, Media, Message, Role, ToolResult
from proxy.wire.content import digest, edit_content, read_content, slot_text, text_slots
from proxy.wire.format import Edits
from proxy.wire.values import Json, mappings, string, tool_call

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_THINKING = ("thinking", "redacted_thinking")


def read_message(role_word: str, content: Any) -> Message:
    role = _ROLES.get(role_word, "other")
    if type(content) is not list:
        return Message(role, read_content(content, []))
    calls, results, rest, summary = [], [], [], ""
    media: list[Media] = []
    blocks = mappings(content)
    for block in blocks:
        kind = block.get("type")
        if kind == "tool_result":
            text = read_content(block.get("content"), media)
            failed = bool(block.get("is_error")) or block.get("status") == "failed"
            results.append(ToolResult(text, string(block.get("tool_use_id")), "", failed))
        elif kind == "tool_use":
            group = block.get("toolset_name")
            calls.append(tool_call(block.get("name"), block.get("input"), block.get("id"), group))
        elif kind == "compaction":
            summary = string(block.get("content"))
        elif kind not in _THINKING:
            rest.append(block)
    text = slot_text(text_slots(rest, media)) if rest else ""
    if results:
        role = "tool"
    elif summary and not (text or calls):
        role, text = "summary", summary
    elif blocks and not (rest or calls):
        role = "reasoning"
    return Message(role, text, tuple(calls), tuple(results), tuple(media), digest(summary) if summary else "")


def edit_message(entry: Json, splices: Edits) -> None:
    results = [block for block in mappings(entry.get("content")) if block.get("type") == "tool_result"]
    for index, block in enumerate(results):
        if own := splices.get(index):
            edit_content(block, "content", own)
    if own := splices.get(OWN_TEXT):
        edit_content(entry, "content", own)
