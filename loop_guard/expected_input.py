"""The input that a call will be billed for, on the safe side.

The provider's last count plus what is new is far closer than a guess at the whole request.
"""

from collections import Counter

import msgspec

from loop_guard import estimate
from loop_guard.arrival import Arrival
from loop_guard.calls import Message
from loop_guard.runs import Tip
from loop_guard.toolsets import Toolset

MAX_DROPPED = 2
"""A history that lost more messages than this since the last step is estimated afresh."""
LARGE_CHARS = 4000
LARGE_KEPT = 4
"""How many of a client's own texts of that size are remembered, in case it replaces them."""
OTHER_TOKENIZER = 1.35


def estimate_input(arrival: Arrival) -> None:
    """Sets `input_tokens` and `media`."""
    request, tip = arrival.request, arrival.tip
    if arrival.incoming.kind in ("unread", "unmetered"):
        return
    entries = _new_entries(arrival, tip) if tip and tip.span.input_tokens and not arrival.compacted else None
    if tip is None or entries is None:
        arrival.input_tokens = _afresh(arrival)
        return
    counted = tip.span.input_tokens - tip.resume.other_passes + tip.span.output_tokens
    if tip.agent.large_texts:
        counted = max(0, counted - _gone(arrival, tip))
    added = _read(arrival, entries)
    if arrival.system_key and arrival.system_key != tip.span.system_key:
        added.append(_read_system(arrival))
    if arrival.toolset and arrival.toolset.key != tip.span.tools_key:
        added.append(_new_tools(arrival.toolset, tip))
    arrival.input_tokens = counted
    for message in added:
        arrival.input_tokens += estimate.message_tokens(message, request.model)
    if request.model != (tip.span.asked_model or tip.span.model):  # the count is another tokenizer's
        if request.continues or request.conversation:
            arrival.input_tokens = int(arrival.input_tokens * OTHER_TOKENIZER)
        else:
            arrival.input_tokens = max(arrival.input_tokens, _afresh(arrival))


def _afresh(arrival: Arrival) -> int:
    if len(arrival.request.system) > LARGE_CHARS:
        _read_system(arrival)
    return estimate.request_tokens(arrival.request, _read(arrival, [*range(len(arrival.request.items))]))


def _read(arrival: Arrival, entries: list[int]) -> list[Message]:
    messages = [*map(arrival.sent_message, entries)]
    arrival.media = bool(arrival.tip and arrival.tip.resume.media)
    for entry, message in zip(entries, messages, strict=True):
        arrival.media |= bool(message.media)
        if message.role in ("user", "system"):
            _remember(arrival, arrival.history.keys[entry], message.text)
    return messages


def _read_system(arrival: Arrival) -> Message:
    text = arrival.request.reader.read_system(arrival.request.system)
    _remember(arrival, arrival.system_key, text)
    return Message("system", text)


def _remember(arrival: Arrival, key: bytes, text: str) -> None:
    if len(text) > LARGE_CHARS:
        newest = key, len(text.split())  # no tokenizer makes less than a token of a word
        arrival.agent.large_texts = (*arrival.agent.large_texts[1 - LARGE_KEPT :], newest)


def _gone(arrival: Arrival, tip: Tip) -> int:
    """Tokens of the last count that are no longer sent, such as the context of an earlier question."""
    if arrival.request.continues or arrival.request.conversation or not tip.agent.is_at(tip):
        return 0
    if arrival.keep == tip.length and arrival.system_key == tip.span.system_key:
        return 0
    gone = {*tip.agent.keys, tip.span.system_key}.difference(arrival.keys, [arrival.system_key])
    return sum(tokens for key, tokens in dict(tip.agent.large_texts).items() if key in gone)


def _new_tools(toolset: Toolset, tip: Tip) -> Message:
    before = tip.agent.toolset
    if before is None or before.key != tip.span.tools_key:
        return toolset.message
    new = [spec for name, spec in toolset.specs.items() if before.specs.get(name) != spec]
    # The toolset's own message leaves out those that are loaded on demand.
    return Message("other", min(msgspec.json.encode(new).decode(), toolset.message.text, key=len))


def _new_entries(arrival: Arrival, tip: Tip) -> list[int] | None:
    """Those that the tip's usage does not cover. None when that usage says little of this request."""
    keys, echo = arrival.history.keys, arrival.echo
    entries = list(range(echo.stop, len(keys)))
    if not echo:
        return entries
    if keys[echo.start] != tip.span.reply_key and arrival.history.joined(echo).text != (
        tip.reply and tip.reply.text
    ):
        entries += echo  # the client added to the reply
    if arrival.agent is tip.agent and arrival.keep == tip.length == echo.start:
        return entries
    known = Counter(tip.agent.keys[: tip.length])
    if len(known.keys() - keys) > MAX_DROPPED:
        return None
    for entry, key in enumerate(keys[: echo.start]):
        if copies := known.get(key):
            known[key] = copies - 1
        else:
            entries.append(entry)
    return entries
