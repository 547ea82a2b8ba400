"""Reads the end of a request: which tool calls got their results, and whether a person spoke."""

import re
from collections.abc import Sequence
from itertools import takewhile

from loop_guard import text_actions
from loop_guard.arrival import Arrival, Result
from loop_guard.calls import OWN_TEXT, Message, ToolCall, ToolResult
from loop_guard.estimate import text_tokens
from loop_guard.grouping.links import is_unique
from loop_guard.hashes import hash63
from loop_guard.history import person_text
from loop_guard.progress import mark
from loop_guard.records import AskedCall, ToolSpan
from loop_guard.run_ids import new_span_id
from loop_guard.runs import Tip

Tail = dict[int, Message]
"""What follows the echo of the last reply, by entry."""

_NO_DIGITS = str.maketrans("", "", "0123456789")
_is_accepted = re.compile(r"(?i)(?:ok|accepted|final result processed)?\.?").fullmatch


def read_tail(arrival: Arrival) -> None:
    """Sets `results`, `new_turn` and `aside`. A result gets its span once, however often it is sent."""
    history, tip = arrival.history, arrival.tip
    start = arrival.echo.stop if tip else 0
    tail: Tail = {}
    answered, said = False, None
    for entry in range(start, len(history.keys)):
        message = tail[entry] = history.message(entry)
        if message.results:
            answered = True
        elif said is None and message.role == "user":
            said = entry
    if tip is None:
        arrival.results = _unpaired(tail)
        arrival.new_turn = not arrival.compacted and arrival.agent.kind != "side"
        return
    reply = tip.reply or history.joined(arrival.echo)
    if answered:
        arrival.results = _pair(arrival, tip, reply, tail)
    elif said is not None and history.keys[said] in tip.result_keys:
        del tail[said]
    elif said is not None and (actions := _actions_run(arrival, tip, reply, tail[said])):
        arrival.results = _pair_in_text(arrival, tip, actions, said, tail.pop(said))
    _note_speech(arrival, tip, [*tail.values()])


def _unpaired(tail: Tail) -> list[Result]:
    """Results in a history that began elsewhere: they can be cut, but we never saw them asked for."""
    names = {call.id: call.name for message in tail.values() for call in message.calls}
    return [
        Result(entry, index, result.text, result.name or names.get(result.call_id, ""), result.call_id)
        for entry, message in tail.items()
        for index, result in enumerate(message.results)
    ]


def _pair(arrival: Arrival, tip: Tip, reply: Message, tail: Tail) -> list[Result]:
    waiting, paired = dict(tip.open), []
    # A screenshot often comes in a message of its own, after the result that it belongs to.
    media = "".join([item.digest for message in tail.values() for item in message.media])
    for entry, message in tail.items():
        if arrival.history.keys[entry] in tip.result_keys:
            continue
        for index, given in enumerate(message.results):
            asked, name = _asked_for(given, waiting, tip)
            result = Result(entry, index, given.text, name, given.call_id, given.is_error)
            if asked:
                del waiting[asked.span_id]
                position = tip.span.calls.index(asked)
                result.call = reply.calls[position] if position < len(reply.calls) else None
                result.span = _span(arrival, tip, asked, position, result, media)
            paired.append(result)
    return paired


def _asked_for(result: ToolResult, waiting: dict[str, AskedCall], tip: Tip) -> tuple[AskedCall | None, str]:
    """The open call that it answers, and the name of its tool."""
    for call in waiting.values():
        if call.call_id == result.call_id and (call.call_id or call.name == result.name):
            return call, call.name
    if is_unique(result.call_id):  # a tool that runs in the background can answer steps later
        for call in (call for earlier in tip.agent.tips for call in earlier.span.calls):
            if call.call_id == result.call_id:
                return None, call.name
    # Gemini's calls have no ids, and some clients give them new ones: the name and the order decide.
    first = next((call for call in waiting.values() if result.name in ("", call.name)), None)
    return first, first.name if first else result.name


def _actions_run(
    arrival: Arrival, tip: Tip, reply: Message, said: Message
) -> list[tuple[AskedCall, ToolCall]]:
    """The calls that this user message answers, when the agent sends its results as plain text."""
    if tip.span.calls:
        flattened = bool(arrival.echo) and not arrival.history.joined(arrival.echo).calls
        calls = reply.calls or text_actions.find_actions(reply.text)
        unknown = [ToolCall(asked.name, "") for asked in tip.span.calls[len(calls) :]]
        pairs = zip(tip.span.calls, [*calls, *unknown], strict=False)
        return [(asked, call) for asked, call in pairs if flattened and asked.span_id in tip.open]
    actions = () if tip.result_keys else text_actions.find_actions(reply.text)
    gap_s = (arrival.at_us - tip.ended_us) / 1e6
    offers_tools = bool(arrival.toolset and arrival.toolset.specs)
    if actions and text_actions.confirms(reply.text, said.text, gap_s, tip.agent.acts_in_text, offers_tools):
        return [(AskedCall(new_span_id(), action.name), action) for action in actions]
    return []


def _pair_in_text(
    arrival: Arrival, tip: Tip, actions: list[tuple[AskedCall, ToolCall]], entry: int, said: Message
) -> list[Result]:
    results, media = [], "".join(item.digest for item in said.media)
    for position, (asked, call) in enumerate(actions):
        result = Result(entry, OWN_TEXT, said.text, asked.name, call=call)
        span = result.span = _span(arrival, tip, asked, position, result, media)
        span.in_text = not tip.span.calls
        if position:  # one message answers them all, and its size counts once
            span.result_chars = span.sent_chars = span.result_tokens = 0
        results.append(result)
    return results


def _span(
    arrival: Arrival, tip: Tip, asked: AskedCall, position: int, result: Result, media: str
) -> ToolSpan:
    # Arguments that a restart made us forget must not look like a repeat.
    arguments = result.call.arguments if result.call else asked.span_id
    hashes, failed = mark(asked.name, arguments, result.text, result.flagged, media)
    return ToolSpan(
        arrival.run.trace_id,
        arrival.run.project,
        tip.ended_us,
        span_id=asked.span_id,
        agent=tip.agent.number,
        step=tip.span.step,
        name=asked.name,
        call_id=asked.call_id,
        duration_ms=max(0, arrival.at_us - tip.ended_us) / 1000,
        validation=asked.validation,
        failed=failed,
        result_chars=len(result.text),
        sent_chars=len(result.text),
        result_tokens=text_tokens(result.text),
        arguments_excerpt=result.call.arguments if result.call else "",
        call_key=tip.span.reply_key,
        call_index=position,
        result_key=arrival.history.keys[result.entry],
        result_index=result.index,
        mark=hashes,
    )


def _note_speech(arrival: Arrival, tip: Tip, tail: Sequence[Message]) -> None:
    arrival.aside = tip.resume.aside
    text = "".join(map(person_text, tail))
    if not tip.span.calls and not tip.agent.acts_in_text and not arrival.results:
        arrival.new_turn = bool(text) or any(m.media and m.role == "user" for m in tail)
    elif text:
        arrival.new_turn = _breaks_in(arrival, tip, tail, text)
    if not arrival.new_turn:
        tip.no_turn_in = _without_digits(text) if text else 0
    # The request for a summary and the summary itself both come as a user's message.
    arrival.new_turn &= not arrival.compacted and arrival.incoming.kind != "compact"


def _breaks_in(arrival: Arrival, tip: Tip, tail: Sequence[Message], text: str) -> bool:
    """Whether words that come with or after results are a person's."""
    if tip.no_turn_in is not None:  # a request is sent again, after a refusal or a failure
        return tip.no_turn_in != _without_digits(text)
    answers = [result.text for message in tail for result in message.results]
    if not tip.span.continues and answers and all(map(_is_accepted, answers)):
        return True  # the agent has handed in its answer
    # Captions of screenshots are the client's, and so are words that come again and again.
    after_media = takewhile(lambda message: not message.media, reversed(tail))
    if text := "".join(map(person_text, after_media)):
        arrival.aside = _without_digits(text)
    return arrival.aside != tip.resume.aside


def _without_digits(text: str) -> int:
    return hash63(text.translate(_NO_DIGITS))
