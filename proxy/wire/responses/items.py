"""One Responses item, in a history or in a reply."""

from typing import Any

from loop_guard.calls import OWN_TEXT, Media, Message, Role, ToolCall, ToolResult, ToolSpec
from proxy.wire.content import Slot, digest, edit_content, edit_slots, read_content, slot_text
from proxy.wire.format import Edits
from proxy.wire.responses.hosted import in_container
from proxy.wire.responses.offered import definitions
from proxy.wire.values import Json, mapping, mappings, short, string, tool_call

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_BUILT_IN_CALLS = {
    "shell_call": "shell",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
    "tool_search_call": "tool_search",
    "video_read_call": "video_read",
    "video_metadata_call": "video_metadata",
}
"""Tools that the provider defines and the client runs."""
_BUILT_IN_TOOLS = {name: name for name in _BUILT_IN_CALLS.values()} | {"computer_use_preview": "computer"}
_ARGUMENT_KEYS = ("action", "actions", "operation", "arguments")
_OWN_KEYS = ("type", "id", "call_id", "status", "execution")
_TEXT_RESULTS = (
    "function_call_output",
    "custom_tool_call_output",
    "local_shell_call_output",
    "apply_patch_call_output",
)
_VIDEO_RESULTS = ("video_read_call_output", "video_metadata_call_output")


def read_item(item: Json) -> Message:
    kind = string(item.get("type"))
    media: list[Media] = []
    if kind in ("message", "") and "role" in item:
        text = read_content(item.get("content"), media)
        return Message(_ROLES.get(string(item["role"]), "other"), text, media=tuple(media))
    if result := _read_result(item, kind, media):
        return Message("tool", "", (), (result,), tuple(media))
    if call := _read_call(item, kind):
        return Message("assistant", "", (call,))
    if kind == "shell_call":  # A hosted one. Nothing in its output tells that it is the provider's.
        return Message("other", ref=string(item.get("call_id")))
    if kind == "reasoning":
        return Message("reasoning")
    if kind in ("compaction", "compaction_summary"):
        # By content, because Codex drops the ids of the items that it sends back.
        sealed = string(item.get("encrypted_content"))
        return Message("summary", ref=digest(sealed) if sealed else string(item.get("id")))
    if kind in ("item_reference", "") and (ref := string(item.get("id"))):
        return Message("reasoning" if ref.startswith("rs_") else "assistant", ref=ref)
    return Message("other")


def _runs_on_server(item: Json) -> bool:
    return item.get("execution") == "server" or in_container(item)


def _read_call(item: Json, kind: str) -> ToolCall | None:
    if kind == "function_call":
        return tool_call(item.get("name"), item.get("arguments"), item.get("call_id"), item.get("namespace"))
    if kind == "custom_tool_call":
        name, group = string(item.get("name")), short(item.get("namespace"))
        return ToolCall(name, string(item.get("input")), string(item.get("call_id")), group)
    if kind == "mcp_approval_request":  # The provider runs it, but only once the client has agreed.
        return tool_call(item.get("name"), item.get("arguments"), item.get("id"), item.get("server_label"))
    if kind not in _BUILT_IN_CALLS or _runs_on_server(item):
        return None
    given = {key: _without_nulls(item[key]) for key in _ARGUMENT_KEYS if item.get(key)}
    arguments = next(iter(given.values())) if len(given) == 1 else given
    if not given:  # The video tools have theirs among the item's own fields.
        arguments = _without_nulls({key: value for key, value in item.items() if key not in _OWN_KEYS})
    return tool_call(_BUILT_IN_CALLS[kind], arguments, item.get("call_id"))


def _without_nulls(value: Any) -> Any:
    """SDKs add null fields when they echo a call."""
    return {key: one for key, one in value.items() if one is not None} if type(value) is dict else value


def _read_result(item: Json, kind: str, media: list[Media]) -> ToolResult | None:
    output, failed = item.get("output"), item.get("status") == "failed"
    if kind in _TEXT_RESULTS:
        text = read_content(output, media)
    elif kind == "shell_call_output":
        text = slot_text(_shell_slots(output))
        outcomes = [mapping(command.get("outcome")) for command in mappings(output)]
        failed = any(outcome.get("exit_code") or outcome.get("type") == "timeout" for outcome in outcomes)
    elif kind == "computer_call_output":
        text = read_content(mappings(output), media)
    elif kind == "mcp_approval_response":
        # What the tool gives is not here. The id keeps two approvals from looking like one result twice.
        asked = string(item.get("approval_request_id"))
        return ToolResult(f"approved {digest(asked)}" if item.get("approve") else "declined", asked)
    elif _runs_on_server(item):
        return None
    elif _is_clip(item):
        frames = [frame | {"type": "input_image"} for frame in mappings(item["output"].get("frames"))]
        audio = [sound | {"type": "audio_url"} for sound in mappings(item["output"].get("audio"))]
        text = read_content(frames + audio, media)
    elif kind in _VIDEO_RESULTS:
        text = read_content(output, media)
    elif kind == "tool_search_output":
        text = " ".join(tool.name for tool in read_tools(item))
    else:
        return None
    return ToolResult(text, string(item.get("call_id") or item.get("id")), "", failed)


def _is_clip(item: Json) -> bool:
    return item.get("type") == "video_read_call_output" and type(item.get("output")) is dict


def _shell_slots(output: Any) -> list[Slot]:
    return [
        (one, key) for one in mappings(output) for key in ("stdout", "stderr") if type(one.get(key)) is str
    ]


def edit_item(item: Json, splices: Edits) -> None:
    """A screenshot, a video and a list of tools have no place for text, and are left alone."""
    kind = item.get("type")
    if kind in _TEXT_RESULTS + _VIDEO_RESULTS and not _is_clip(item) and splices.get(0):
        edit_content(item, "output", splices[0], "input_text")
    elif kind == "shell_call_output" and splices.get(0):
        edit_slots(_shell_slots(item.get("output")), splices[0])
    elif "role" in item and splices.get(OWN_TEXT):
        text_type = "output_text" if item["role"] == "assistant" else "input_text"
        edit_content(item, "content", splices[OWN_TEXT], text_type)


def read_tools(tools: Any) -> list[ToolSpec]:
    specs = []
    for group, tool in definitions(tools):
        if name := string(tool.get("name")) or _BUILT_IN_TOOLS.get(string(tool.get("type"))):
            schema = mapping(tool.get("parameters")) or None
            specs.append(ToolSpec(name, string(tool.get("description")), schema, group))
            if tool.get("type") == "video_read":  # One entry offers both.
                specs.append(ToolSpec("video_metadata"))
    return specs
