"""A Responses reply, whole or in events."""

from typing import Any

import msgspec
from msgspec import Struct

from loop_guard.calls import Finish, Message, Reply, ToolCall
from proxy.wire.format import failed_reply
from proxy.wire.jsontext import load
from proxy.wire.openai import read_tool_uses, read_usage, reported_cost_usd
from proxy.wire.responses import hosted
from proxy.wire.responses.items import read_item
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, error_text, mapping, mappings, string

_FINISHES: dict[str, Finish] = {
    "queued": "pending",
    "in_progress": "pending",
    "failed": "error",
    "incomplete": "length",
    "max_output_tokens": "length",
    "content_filter": "filtered",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")
_DELTA_FIELDS = {
    "response.output_text.delta": "content",
    "response.refusal.delta": "content",
    "response.function_call_arguments.delta": "arguments",
    "response.custom_tool_call_input.delta": "input",
    "response.reasoning_summary_text.delta": "summary",
    "response.reasoning_text.delta": "summary",
}


class _Response(Struct, gc=False):
    """Not the request's tools and instructions, which every response repeats."""

    id: Any = None
    object: Any = None
    model: Any = None
    status: Any = None
    output: Any = None
    usage: Any = None
    tool_usage: Any = None
    incomplete_details: Any = None
    service_tier: Any = None
    error: Any = None


class _Event(Struct, gc=False):
    type: Any = None
    output_index: Any = None
    delta: Any = None
    item: Any = None
    response: _Response | None = None
    error: Any = None
    message: Any = None


_RESPONSE = msgspec.json.Decoder(_Response)
_EVENT = msgspec.json.Decoder(_Event)


def read_reply(body: bytes) -> Reply:
    response = load(body, _RESPONSE)
    if response is None or not (response.output or response.usage or (response.id and response.status)):
        return failed_reply(body)
    return _reply(response, mappings(response.output), ended=True)


def _reply(response: _Response, output: list[Json], ended: bool) -> Reply:
    message = _merge(output)
    reason = string(mapping(response.incomplete_details).get("reason") or response.status)
    error, reported = error_text(response.error), mapping(response.usage)
    natural: Finish = "tool_calls" if message.calls else "stop"
    finish = _FINISHES.get(reason) or _FINISHES.get(string(response.status), natural)
    # A job that has not ended may report zeros, which are not its usage.
    usage = None if finish == "pending" else read_usage(reported, "input_tokens", "output_tokens")
    refs = [string(item.get("id")) for item in output]
    reply = Reply(
        message=message,
        id=string(response.id),
        model=string(response.model),
        reasoning="".join([_reasoning(item) for item in output if item.get("type") == "reasoning"]),
        refs=tuple(filter(None, [*refs, message.ref])),
        finish="error" if error else finish if ended else "",
        finish_reason=reason if ended else "",
        error=error,
        usage=usage,
        service_tier=string(response.service_tier).lower(),
        tool_uses=read_tool_uses(reported),
        reported_cost_usd=reported_cost_usd(reported) if usage else None,
    )
    hosted.add_uses(reply, output, mapping(response.tool_usage))
    return reply


def _merge(output: list[Json]) -> Message:
    """A compaction also returns the user's own messages, which are not part of what the model said."""
    texts, ref, answered = [], "", set()
    calls: list[ToolCall] = []
    for item in output:
        message = read_item(item)
        if message.role == "assistant":
            texts.append(message.text)
            calls += message.calls
        elif message.role == "summary":
            ref = message.ref
        elif message.results:
            answered.add(message.results[0].call_id)
    if answered:  # The provider ran these itself.
        calls = [call for call in calls if call.id not in answered]
    return Message("summary" if ref and not texts else "assistant", "".join(texts), tuple(calls), ref=ref)


def _reasoning(item: Json) -> str:
    parts = item.get("content") or item.get("summary")
    return string(parts) or "".join(string(part.get("text")) for part in mappings(parts))


class ItemAssembler(Assembler):
    end_marks = (b'"response"', b'"error"')

    def __init__(self) -> None:
        self._response = _Response()
        self._items: dict[int, Json] = {}
        self._pieces: dict[int, tuple[str, list[str]]] = {}
        self._ended = False

    def add(self, data: bytes) -> None:
        event = load(data, _EVENT)
        if event is None:
            return
        kind, index = string(event.type), count(event.output_index)
        if event.delta:
            self.started = True
            if field := _DELTA_FIELDS.get(kind):
                self._pieces.setdefault(index, (field, []))[1].append(string(event.delta))
        elif kind == "response.output_item.added":
            self._items[index] = mapping(event.item)
        elif kind == "response.output_item.done":
            self.started = self.started or mapping(event.item).get("type") != "reasoning"
            # Some servers number no item; then each is a new one.
            self._items[len(self._items) if event.output_index is None else index] = mapping(event.item)
            self._pieces.pop(index, None)
        elif event.response is not None:
            self._response = event.response
            if kind in _LAST_EVENTS:
                self.done = self._ended = True
                self.started = self.started or bool(event.response.output)
        elif kind == "error" or (event.error and not kind):
            self._response.error, self.done = event.error or event.message or "error", True

    def reply(self) -> Reply:
        # The backend behind Codex leaves the output out of the last event.
        output = mappings(self._response.output) if self._ended else []
        return _reply(self._response, output or self._streamed_items(), self._ended)

    def _streamed_items(self) -> list[Json]:
        items = dict(self._items)
        for index, (field, pieces) in self._pieces.items():
            items[index] = (items.get(index) or {"role": "assistant"}) | {field: "".join(pieces)}
        return list(items.values())
