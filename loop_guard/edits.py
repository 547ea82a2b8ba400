"""Edits to history: cuts and nudges.

An edit is decided once, when a result is first seen, and is then repeated to the byte whatever the
policy has become. A history that changed behind the model would miss the prompt cache, and newer
Claude models reject thinking blocks whose prefix has changed.
"""

import unicodedata
from collections import defaultdict

from loop_guard.arrival import Arrival, Result
from loop_guard.calls import OWN_TEXT, Splice
from loop_guard.estimate import text_tokens
from loop_guard.grouping.links import hash63
from loop_guard.records import Edit

HEAD_SHARE = 0.6
MAX_REMEMBERED = 20_000

Occurrences = dict[tuple[int, int], int]
"""By a result's entry and index: how many equal results come before it."""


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
    decided: dict[tuple[int, int], Edit] = {}
    counted: Occurrences = {}
    for result in arrival.results:
        limit = arrival.policy.result_limit(result.tool)
        if limit is None or (splice := cut(result.text, limit)) is None:
            continue
        counted = counted or _occurrences(arrival)
        edit = edit_of(arrival, result, splice, counted)
        slot = edit.result_id, edit.occurrence
        if cuts := [known for known in arrival.run.edits.get(slot, ()) if known.family is None]:
            edit = cuts[0]
        else:
            decided.setdefault(slot, edit)
        if result.span and result.span.result_chars:
            result.span.sent_chars -= edit.end - edit.start - len(edit.note)
            result.span.result_tokens = max(0, result.span.result_tokens - edit.removed_tokens)
    return list(decided.values())


def _occurrences(arrival: Arrival) -> Occurrences:
    seen: dict[int, int] = {}
    counted: Occurrences = {}
    for entry in range(len(arrival.history.keys)):
        for index, result_id in _result_ids(arrival, entry):
            counted[entry, index] = seen[result_id] = seen.get(result_id, -1) + 1
    return counted


def edit_of(arrival: Arrival, result: Result, splice: Splice, counted: Occurrences | None = None) -> Edit:
    result_id = _result_id(result.call_id, result.text)
    earlier = (counted or _occurrences(arrival))[result.entry, result.index]
    removed = text_tokens(result.text[splice.start : splice.end]) - text_tokens(splice.note)
    run, where = arrival.run, (splice.start, splice.end, splice.note)
    return Edit(run.trace_id, run.project, arrival.at_us, result_id, earlier, *where, max(0, removed))


def repeat_edits(arrival: Arrival) -> None:
    """Sets `edited` and `saved_tokens` from all of the run's edits."""
    run, history = arrival.run, arrival.history
    seen: dict[int, int] = {}
    arrival.saved_tokens = 0
    for entry in range(len(history.keys)):
        found: list[tuple[int, Edit]] = []
        for index, result_id in _result_ids(arrival, entry):
            occurrence = seen[result_id] = seen.get(result_id, -1) + 1
            if edits := run.edits.get((result_id, occurrence)):
                found += [(index, edit) for edit in edits if edit.family in (None, arrival.agent.family)]
        if found:
            arrival.saved_tokens += sum(edit.removed_tokens for _, edit in found)
            arrival.edited[entry] = _edited(arrival, entry, found)


def _edited(arrival: Arrival, entry: int, found: list[tuple[int, Edit]]) -> bytes:
    slot = arrival.history.digests[entry], hash(tuple((index, id(edit)) for index, edit in found))
    cache = arrival.run.edited
    if slot not in cache:
        splices = defaultdict(list)
        for index, edit in sorted(found, key=lambda pair: pair[1].start):
            splices[index].append(Splice(edit.start, edit.end, edit.note))
        if len(cache) > 2 * len(arrival.run.edits) + 16:  # earlier spellings of the same entries
            cache.clear()
        cache[slot] = arrival.request.reader.edit_item(arrival.request.items[entry], splices)
    return cache[slot]


def _result_id(call_id: str, text: str) -> int:
    return hash63(f"{call_id}\0{text}")


def _result_ids(arrival: Arrival, entry: int) -> tuple[tuple[int, int], ...]:
    """Index and id of each text in an entry that could have been edited."""
    known, key = arrival.run.result_ids, arrival.history.keys[entry]
    ids = known.get(key)
    if ids is None:
        message = arrival.history.message(entry)
        ids = tuple((i, _result_id(result.call_id, result.text)) for i, result in enumerate(message.results))
        if not ids and message.role == "user":
            ids = ((OWN_TEXT, _result_id("", message.text)),)
        if len(known) > MAX_REMEMBERED:
            known.clear()
        known[key] = ids
    return ids
