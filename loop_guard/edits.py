"""Edits to history: cuts and nudges.

An edit is decided once, when a result is first seen, and is then repeated to the byte whatever the
policy has become. A history that changed behind the model would miss the prompt cache, and newer
Claude models reject thinking blocks whose prefix has changed.
"""

import unicodedata

from loop_guard.arrival import Arrival, Result
from loop_guard.calls import Splice
from loop_guard.edited import EditedHistory, Slot
from loop_guard.estimate import text_tokens
from loop_guard.records import Edit

HEAD_SHARE = 0.6


def cut(text: str, limit: int) -> Splice | None:
    """What to take out of the middle so that the text, note included, fits the limit."""
    if len(text) <= limit:
        return None
    room = limit - len(_note(len(text), len(text)))
    if room < 0:
        return Splice(0, len(text), "[truncated]"[:limit])
    start = int(room * HEAD_SHARE)
    end = len(text) - (room - start)
    while start and _joins(text, start):
        start -= 1
    while end < len(text) and _joins(text, end):
        end += 1
    return Splice(start, end, _note(end - start, len(text)))


def _note(removed: int, total: int) -> str:
    return f"\n[truncated: {removed:,} of {total:,} characters left out]\n"


def _joins(text: str, at: int) -> bool:
    """Whether the character here and the one before it are drawn as one."""
    here = text[at]
    is_skin_tone = "\U0001f3fb" <= here <= "\U0001f3ff"
    return unicodedata.category(here)[0] == "M" or "\u200d" in (here, text[at - 1]) or is_skin_tone


def decide_cuts(arrival: Arrival) -> list[Edit]:
    decided: dict[Slot, Edit] = {}
    history = None
    for result in arrival.results:
        limit = arrival.policy.result_limit(result.tool)
        if limit is None or (splice := cut(result.text, limit)) is None:
            continue
        history = history or _followed(arrival)
        slot = history.slot(result.entry, result.index)
        if cuts := [known for known in arrival.run.edits.by_slot.get(slot, ()) if known.family is None]:
            edit = cuts[0]
        else:
            edit = decided.setdefault(slot, _edit(arrival, result, splice, slot))
        if result.span and result.span.result_chars:
            result.span.sent_chars -= edit.end - edit.start - len(edit.note)
            result.span.result_tokens = max(0, result.span.result_tokens - edit.removed_tokens)
    return list(decided.values())


def nudge(arrival: Arrival, result: Result, note: str) -> Edit:
    slot = _followed(arrival).slot(result.entry, result.index)
    edit = _edit(arrival, result, Splice(len(result.text), len(result.text), note), slot)
    edit.family = arrival.agent.family
    return edit


def repeat_edits(arrival: Arrival) -> None:
    history = _followed(arrival)
    arrival.edited, arrival.saved_tokens = history.sent.copy(), history.saved_tokens


def _followed(arrival: Arrival) -> EditedHistory:
    agent = arrival.agent
    agent.edited = agent.edited or EditedHistory(arrival.run.edits, agent.family)
    agent.edited.follow(arrival.history)
    return agent.edited


def _edit(arrival: Arrival, result: Result, splice: Splice, slot: Slot) -> Edit:
    removed = text_tokens(result.text[splice.start : splice.end]) - text_tokens(splice.note)
    run, where = arrival.run, (splice.start, splice.end, splice.note)
    return Edit(run.trace_id, run.project, arrival.at_us, slot[0], slot[1], *where, max(0, removed))
