"""Content that is a string or a list of parts: its text, its media, and edits to its text."""

from collections.abc import Sequence
from typing import Any, Literal

from xxhash import xxh3_64_hexdigest

from loop_guard.calls import Media, Splice
from proxy.wire.files import text_sample
from proxy.wire.jsontext import canonical
from proxy.wire.values import Json, mapping, mappings, string

MediaKind = Literal["image", "audio", "video", "file"]
Slot = tuple[Any, str | int]
"""Where a piece of text is: a container and its key."""

_MEDIA_KINDS: dict[str, MediaKind] = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "computer_screenshot": "image",
    "input_audio": "audio",
    "audio_url": "audio",
    "video_url": "video",
    "input_video": "video",
    "document": "file",
    "document_url": "file",
    "file": "file",
    "input_file": "file",
    "container_upload": "file",
}
_INLINE_KEYS = ("data", "file_data")
_LINK_KEYS = ("url", "image_url", "audio_url", "video_url", "file_url", "file_id")


def digest(text: str) -> str:
    return xxh3_64_hexdigest(text.encode())


def read_media(kind: MediaKind, data: str, is_inline: bool) -> Media:
    media = Media(kind, len(data) if is_inline else 0, digest(data))
    if is_inline and kind == "file":
        media.text_sample = text_sample(data)
    return media


def _media_of(part: Json, part_type: str) -> Media | None:
    """None for a document that is plain text."""
    source = part.get("source") or part.get(part_type) or part
    source = {"url": source} if type(source) is str else mapping(source)
    if source.get("type") in ("text", "content"):
        return None
    inline = next((source[key] for key in _INLINE_KEYS if string(source.get(key))), "")
    link = next((source[key] for key in _LINK_KEYS if string(source.get(key))), "")
    return read_media(_MEDIA_KINDS[part_type], inline or link, bool(inline) or link.startswith("data:"))


def text_slots(parts: list[Any], media: list[Media], nested: bool = False) -> list[Slot]:
    """Finds the text in a list of parts, and adds what is not text to `media`."""
    slots: list[Slot] = []
    for index, part in enumerate(parts):
        if type(part) is str:
            slots.append((parts, index))
        if type(part) is not dict:
            continue
        part_type = string(part.get("type"))
        if part_type in _MEDIA_KINDS and (found := _media_of(part, part_type)):
            media.append(found)
        elif part_type in ("document", "search_result"):
            source = mapping(part.get("source")) or part
            slots += [(source, key) for key in ("data", "content") if type(source.get(key)) is str]
            if type(source.get("content")) is list and not nested:
                slots += text_slots(source["content"], media, nested=True)
        elif part_type == "tool_reference":
            # It reads as the tool's name, in a slot of its own so that no edit reaches the request.
            slots.append(([string(part.get("tool_name")) + "\n"], 0))
        elif part_type == "browser_state":  # likewise
            slots.append(([canonical([part.get("tabs"), part.get("state_changes")])], 0))
        elif not part.get("thought"):
            slots += [(part, key) for key in ("text", "refusal") if type(part.get(key)) is str]
    return slots


def slot_text(slots: Sequence[Slot]) -> str:
    return "".join([holder[key] for holder, key in slots])


def _is_parts(content: Any) -> bool:
    """False for a tool's own list of records, which some servers take as it is."""
    return type(content) is list and all(
        type(part) is str or (type(part) is dict and ("type" in part or "text" in part)) for part in content
    )


def read_content(content: Any, media: list[Media]) -> str:
    if type(content) is str:
        return content
    if content is None:
        return ""
    return slot_text(text_slots(content, media)) if _is_parts(content) else canonical(content)


def edit_content(holder: Json, key: str, splices: Sequence[Splice], text_type: str = "text") -> None:
    """Edits `holder[key]`, of any shape that `read_content` reads."""
    if _is_parts(holder.get(key)):
        edit_parts(holder[key], splices, {"type": text_type, "text": ""})
    else:
        holder[key] = read_content(holder.get(key), [])
        edit_slots([(holder, key)], splices)


def edit_parts(parts: list[Any], splices: Sequence[Splice], blank_part: Json) -> None:
    if not text_slots(parts, []):
        parts.append(blank_part)
    edit_slots(text_slots(parts, []), splices)
    _drop_empty_text(parts)


def _drop_empty_text(parts: list[Any]) -> None:
    """Providers refuse an empty text part. Its cache mark moves to the part before it."""
    kept: list[Any] = []
    for part in parts:
        if mapping(part).get("text") != "" or part.get("type") in tuple(_MEDIA_KINDS):
            kept.append(part)
        elif kept and part.get("cache_control") and type(kept[-1]) is dict:
            kept[-1].setdefault("cache_control", part["cache_control"])
    for part in mappings(kept):
        if part.get("type") == "search_result" and type(part.get("content")) is list:
            # A search result must keep a text block, so one that was cut whole goes too.
            part["content"] = [block for block in part["content"] if mapping(block).get("text") != ""]
    kept = [part for part in kept if not _is_emptied_source(mapping(part))]
    parts[:] = kept or parts[:1]


def _is_emptied_source(part: Json) -> bool:
    source = mapping(part.get("source")) or part
    return part.get("type") in ("document", "search_result") and (
        source.get("data") == "" or source.get("content") in ("", [])
    )


def edit_slots(slots: Sequence[Slot], splices: Sequence[Splice]) -> None:
    """Applies splices that count in the slots' joined text. A note goes where its splice starts."""
    waiting = list(reversed(splices))
    offset = kept_from = 0
    for position, (holder, key) in enumerate(slots, 1):
        text, pieces = holder[key], []
        while waiting and (waiting[-1].start < offset + len(text) or position == len(slots)):
            splice = waiting.pop()
            pieces += [text[max(kept_from - offset, 0) : max(splice.start - offset, 0)], splice.note]
            kept_from = splice.end
        holder[key] = "".join([*pieces, text[max(kept_from - offset, 0) :]])
        offset += len(text)
