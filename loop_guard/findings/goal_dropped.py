"""The first request is no longer in the history, and no summary took its place."""

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import Notice, Notices
from loop_guard.grouping.agents import SUMMARY_MIN_CHARS
from loop_guard.history import ASSISTANT, SUMMARY, USER, person_text
from loop_guard.settle import Settled

OPENING_CHARS = 24
"""By which a request is still known after the client has changed its message."""


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    agent = arrival.agent
    if not agent.steps:
        agent.notes[__name__] = _first_request(arrival)
    if arrival.keep == len(agent.keys) or not arrival.tip or not agent.notes.get(__name__):
        return ()
    key, opening = agent.notes[__name__]
    if key in arrival.keys:
        return ()
    del agent.notes[__name__]
    if arrival.compacted or _stands_in(arrival, opening):
        return ()
    return [
        Notice(
            message="The first request is no longer in the history, and no summary took its place.",
            fix="Keep the first request when trimming the history, or put a summary where it was.",
        )
    ]


def _first_request(arrival: Arrival) -> tuple[bytes, str] | None:
    """The last of the user messages that open the history: clients put their own context before it."""
    keys, found = arrival.history.keys, None
    for entry, key in enumerate(keys):
        if key[0] == USER:
            found = entry
        elif key[0] == ASSISTANT and found is not None:
            break
    if found is None:
        return None
    return keys[found], person_text(arrival.history.message(found))[:OPENING_CHARS]


def _stands_in(arrival: Arrival, opening: str) -> bool:
    """Whether the request gave way to anything that may restate it. A short "[trimmed]" does not."""
    history, known = arrival.history, set(arrival.agent.keys)
    assert arrival.tip is not None
    if arrival.system_key != arrival.tip.span.system_key:
        return True
    if len(known.difference(arrival.keys)) == 1 and len(arrival.keys[: arrival.echo.start]) >= len(known):
        return True  # it was reworded in its place
    for entry, key in enumerate(history.keys):
        if key not in known and entry not in arrival.echo:
            text = history.message(entry).text
            inserted = entry < arrival.echo.start and len(text) >= SUMMARY_MIN_CHARS
            if key[0] == SUMMARY or inserted or (opening and opening in text):
                return True
    return False
