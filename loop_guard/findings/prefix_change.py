"""Says where a prompt first differs from the agent's previous one, without keeping its text."""

from array import array
from functools import lru_cache
from itertools import zip_longest
from zlib import crc32

from msgspec import Struct

from loop_guard.arrival import Arrival
from loop_guard.history import SYSTEM
from loop_guard.records import ModelSpan
from loop_guard.toolsets import Toolset

BLOCK_CHARS = 32
MOST_BLOCKS = 1024
"""Only this much of a text is compared block by block."""
OPENING_ENTRIES = 2
OUTSIDE = -1
"""The place of instructions that stand outside the history."""

Prints = dict[int, "array[int]"]
"""Block hashes of the texts that open a prompt, by place."""


class Change(Struct):
    subject: str
    where: str
    excerpt: str = ""
    first_entry: int = OUTSIDE


def opening_places(arrival: Arrival) -> range:
    whole = len(arrival.keys) == len(arrival.history.keys)
    return range(OUTSIDE, min(OPENING_ENTRIES, len(arrival.keys)) if whole else 0)


def take_prints(arrival: Arrival) -> Prints:
    return {place: _blocks(_text(arrival, place)) for place in opening_places(arrival)}


def find_change(arrival: Arrival, before: ModelSpan, prints: Prints) -> Change | None:
    """In the order in which providers cache: tools, instructions, messages."""
    request, keep = arrival.request, arrival.keep
    partial = bool(request.continues or request.conversation)
    if (arrival.toolset.key if arrival.toolset else b"") != before.tools_key:
        return Change("tools", "the tools" + _in_tools(arrival.agent.toolset, arrival.toolset))
    if arrival.system_key != before.system_key and (arrival.system_key or not partial):
        return _in_text(arrival, OUTSIDE, "system prompt", "the system prompt", prints)
    if partial or keep >= min(len(arrival.agent.keys), len(arrival.keys)):
        return None
    if arrival.keys[keep] in arrival.agent.keys[keep + 1 :]:
        return Change("history", f"message {keep + 1}, which was taken out", first_entry=keep)
    if arrival.keys[keep][0] == SYSTEM and keep < OPENING_ENTRIES:
        return _in_text(arrival, keep, "system prompt", f"the system prompt (message {keep + 1})", prints)
    where = f"message {keep + 1} (role {arrival.history.message(keep).role})"
    return _in_text(arrival, keep, "history", where, prints)


def text_at(arrival: Arrival, place: int) -> str:
    request = arrival.request
    if place == OUTSIDE:
        return request.reader.read_system(request.system) if arrival.system_key else ""
    return arrival.history.message(place).text


def _text(arrival: Arrival, place: int) -> str:
    return text_at(arrival, place)[: BLOCK_CHARS * MOST_BLOCKS]


@lru_cache(maxsize=64)
def _blocks(text: str) -> "array[int]":
    return array(
        "I", [crc32(text[at : at + BLOCK_CHARS].encode()) for at in range(0, len(text), BLOCK_CHARS)]
    )


def _in_text(arrival: Arrival, place: int, subject: str, where: str, prints: Prints) -> Change:
    change = Change(subject, where, first_entry=place)
    if place in prints:
        text = _text(arrival, place)
        pairs = enumerate(zip_longest(prints[place], _blocks(text)))
        start = next((block * BLOCK_CHARS for block, (old, new) in pairs if old != new), None)
        if start is not None:
            change.where += f", first within characters {start + 1:,} to {start + BLOCK_CHARS:,}"
            change.excerpt = _whole_words(text, start - BLOCK_CHARS, start + 3 * BLOCK_CHARS)
    return change


def _whole_words(text: str, start: int, end: int) -> str:
    """Half of a credential would escape masking."""
    after = text.find(" ", end)
    return text[text.rfind(" ", 0, max(0, start)) + 1 : after if after >= 0 else None]


def _in_tools(old: Toolset | None, new: Toolset | None) -> str:
    if old is None or new is None:
        return ""
    if added := next((name for name in new.specs if name not in old.specs), None):
        return f": `{added}` was added"
    if removed := next((name for name in old.specs if name not in new.specs), None):
        return f": `{removed}` was taken out"
    if changed := next((name for name, spec in new.specs.items() if spec != old.specs[name]), None):
        return f": the definition of `{changed}` differs"
    return ": their order differs" if list(old.specs) != list(new.specs) else ": a schema's keys moved"
