"""One Gemini content, in a history or in a reply. Every field has two spellings."""

from typing import Any

from loop_guard.calls import OWN_TEXT, Media, Message, Role, ToolResult
from proxy.wire.content import MediaKind, digest, edit_parts, edit_slots, read_media
from proxy.wire.format import Edits
from proxy.wire.gemini.calls import read_calls
from proxy.wire.jsontext import canonical
from proxy.wire.values import Json, mapping, mappings, string

_ROLES: dict[str, Role] = {"": "user", "user": "user", "model": "assistant", "system": "system"}
_MEDIA_KINDS: dict[str, MediaKind] = {"image": "image", "audio": "audio", "video": "video"}
_WRAPPERS = ("output", "result", "content", "return_value", "response", "error")
"""A result must be an object, so clients put a tool's text under one of these keys."""


def read_content(entry: Json) -> Message:
    message = read_parts(_ROLES.get(string(entry.get("role")).lower(), "other"), mappings(entry.get("parts")))
    if message.calls and not message.calls[0].name:
        # A client that keeps an entry for each chunk: these pieces belong to a call of an earlier entry.
        message.calls = message.calls[1:]
    return message


def read_parts(role: Role, parts: list[Json]) -> Message:
    texts, pieces, results = [], [], []
    media: list[Media] = []
    for part in parts:
        if (
            type(piece := part.get("functionCall")) is dict
            or type(piece := part.get("function_call")) is dict
        ):
            pieces.append(piece)
        elif response := _function_response(part):
            results.append(_read_result(response))
            media += filter(None, map(_read_media, mappings(response.get("parts"))))
        elif type(part.get("text")) is str:
            if not part.get("thought"):
                texts.append(part["text"])
        elif found := _read_media(part):
            media.append(found)
    calls = read_calls(pieces) if pieces else ()
    if results:
        role = "tool"
    elif parts and not (texts or calls or media) and all(part.get("thought") for part in parts):
        role = "reasoning"
    return Message(role, "".join(texts), calls, tuple(results), tuple(media))


def _function_response(part: Json) -> Json:
    return mapping(part.get("functionResponse") or part.get("function_response"))


def _wrapper(result: Any) -> str:
    """The key of a result that is only a text under one key."""
    if type(result) is dict and len(result) == 1:
        [(key, value)] = result.items()
        return key if key in _WRAPPERS and type(value) is str else ""
    return ""


def _read_result(response: Json) -> ToolResult:
    result = response.get("response")
    text = result[key] if result and (key := _wrapper(result)) else canonical(result) if result else ""
    failed = bool(mapping(result).get("error"))
    return ToolResult(text, string(response.get("id")), string(response.get("name")), failed)


def _read_media(part: Json) -> Media | None:
    inline = mapping(part.get("inlineData") or part.get("inline_data"))
    source = inline or mapping(part.get("fileData") or part.get("file_data"))
    if not source:
        return None
    family = string(source.get("mimeType") or source.get("mime_type")).partition("/")[0]
    data = string(source.get("data") or source.get("fileUri") or source.get("file_uri"))
    return read_media(_MEDIA_KINDS.get(family, "file"), _standard(data) if inline else data, bool(inline))


def blob_digest(data: str) -> str:
    return digest(_standard(data))


def _standard(data: str) -> str:
    """Replies use standard base64, and google-genai sends them back in the URL-safe alphabet."""
    return data.replace("-", "+").replace("_", "/")


def edit_content(entry: Json, splices: Edits) -> None:
    parts = mappings(entry.get("parts"))
    for index, response in enumerate(filter(None, map(_function_response, parts))):
        if own := splices.get(index):
            # Cut JSON is no longer JSON, so a structured result becomes a text.
            result = _read_result(response)
            key = _wrapper(response.get("response")) or ("error" if result.is_error else "output")
            response["response"] = {key: result.text}
            edit_slots([(response["response"], key)], own)
    if own := splices.get(OWN_TEXT):
        entry["parts"] = parts
        edit_parts(parts, own, {"text": ""})
