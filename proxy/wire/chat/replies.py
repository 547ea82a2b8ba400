"""A Chat reply, whole or in chunks."""

from typing import Any

import msgspec
from msgspec import Struct

from loop_guard.calls import Finish, Message, Reply, ToolCall
from proxy.wire.chat.messages import read_assistant, read_calls, read_reasoning, split_thinking
from proxy.wire.content import read_content
from proxy.wire.format import failed_reply
from proxy.wire.jsontext import canonical, load
from proxy.wire.openai import read_tool_uses, read_usage, reported_cost_usd
from proxy.wire.stream import Assembler, drop_events
from proxy.wire.values import Json, count, error_text, mapping, mappings, number, string, tool_call

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "filtered",
    "sensitive": "filtered",
    "error": "error",
    "insufficient_system_resource": "error",
}
_COUNT_MARK = b'_tokens"'
_RAN_TOOLS = "executed_tools"
"""Groq's list of those that it ran, and bills for."""


class _Completion(Struct, gc=False):
    """A whole reply, or a chunk of one."""

    id: Any = None
    model: Any = None
    choices: Any = None
    usage: Any = None
    service_tier: Any = None
    x_groq: Any = None
    error: Any = None


_COMPLETION = msgspec.json.Decoder(_Completion)


def read_reply(body: bytes) -> Reply:
    completion = load(body, _COMPLETION)
    if completion is None or not (completion.choices or completion.usage):
        return failed_reply(body)
    first, *others = mappings(completion.choices) or [{}]
    entry = mapping(first.get("message"))
    message = read_assistant(entry)
    if others:  # The client may run the calls of any choice.
        message.calls += tuple(call for other in others for call in read_calls(mapping(other.get("message"))))
    completion.error = completion.error or first.get("error")
    reasoning = read_reasoning(entry) or split_thinking(string(entry.get("content")))[0]
    reply = _reply(completion, message, reasoning, string(first.get("finish_reason")), True)
    reply.cost_unsure |= bool(entry.get(_RAN_TOOLS))
    return reply


def always_searches(model: str) -> bool:
    """OpenAI's search models. A reply does not count the searches, which are billed."""
    return "-search-" in model and model.startswith("gpt-")


def _reply(completion: _Completion, message: Message, reasoning: str, reason: str, ended: bool) -> Reply:
    usage = mapping(completion.usage or mapping(completion.x_groq).get("usage"))
    error = error_text(completion.error) if completion.error else ""
    natural: Finish = "tool_calls" if message.calls else "stop"
    model = string(completion.model)
    searched = always_searches(model)
    return Reply(
        message=message,
        id=string(completion.id),
        model=model,
        reasoning=reasoning,
        finish="error" if error else _FINISHES.get(reason, natural) if ended else "",
        finish_reason=reason,
        error=error,
        usage=read_usage(usage, "prompt_tokens", "completion_tokens"),
        usage_final=ended or not usage,
        service_tier=string(completion.service_tier).lower(),
        tool_uses={"preview_searches": 1} if searched else read_tool_uses(usage),
        cost_unsure=searched,
        reported_cost_usd=reported_cost_usd(usage),
    )


class _Call(Struct):
    id: str
    name: str
    pieces: list[str]
    is_custom: bool = False

    def is_over(self, next_id: str) -> bool:
        """Some vendors give every call index 0, or none. A new id tells, or else arguments that are whole."""
        if next_id and self.id:
            return next_id != self.id
        return not self.id and len(self.pieces) == 1 and load(self.pieces[0].encode()) is not None

    def whole(self) -> ToolCall:
        text = "".join(self.pieces)
        return ToolCall(self.name, text, self.id) if self.is_custom else tool_call(self.name, text, self.id)


class ChunkAssembler(Assembler):
    # Not the finish reason: usage comes after it.
    end_marks = (b"[DONE]", b'"error"')

    def __init__(self) -> None:
        self._whole = _Completion()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[tuple[int, _Call]] = []
        self._open_calls: dict[tuple[int, int | None], _Call] = {}
        self._reason = ""
        self._ran_tools = False

    def add(self, data: bytes) -> None:
        if len(data) < 16 and data.strip() == b"[DONE]":
            self.done = True
            return
        chunk, whole = load(data, _COMPLETION), self._whole
        if chunk is None:
            return
        if chunk.id:  # Azure's first chunk has none.
            whole.id = chunk.id
        if chunk.model:
            whole.model = chunk.model
        if chunk.service_tier:
            whole.service_tier = chunk.service_tier
        if chunk.usage or chunk.x_groq:
            whole.usage = chunk.usage or mapping(chunk.x_groq).get("usage") or whole.usage
        if chunk.error:
            whole.error, self.done = chunk.error, True
        if type(chunk.choices) is list:
            for choice in chunk.choices:
                if type(choice) is dict:
                    self._add_choice(choice)

    def _add_choice(self, choice: Json) -> None:
        delta, index = choice.get("delta"), choice.get("index")
        if choice.get("finish_reason") and not index:
            self._reason = string(choice["finish_reason"])
            self._whole.error = self._whole.error or choice.get("error")
        if type(delta) is not dict:
            return
        text = delta.get("content")
        if type(text) is not str or len(delta) > 1:
            text = self._add_rich_delta(delta, count(index))
        if text:
            self.started = True
            if not index:
                self._text.append(text)

    def _add_rich_delta(self, delta: Json, choice: int) -> str:
        """Takes all but the text, which it returns."""
        if reasoning := read_reasoning(delta):
            self.started = True
            if not choice:
                self._reasoning.append(reasoning)
        if delta.get(_RAN_TOOLS):
            self._ran_tools = True
        if any(mapping(delta.get("audio")).values()):
            self.started = True
        if pieces := delta.get("tool_calls"):
            for piece in mappings(pieces):
                self._add_call(choice, piece)
        elif legacy := delta.get("function_call"):
            self._add_call(choice, {"function": legacy})
        return read_content(delta.get("content"), []) or string(delta.get("refusal"))

    def _add_call(self, choice: int, piece: Json) -> None:
        custom = mapping(piece.get("custom"))
        function = custom if any(custom.values()) else mapping(piece.get("function"))
        if not (piece.get("id") or any(function.values())):
            return
        self.started = True
        key, call_id = (choice, number(piece.get("index"))), string(piece.get("id"))
        name = string(function.get("name"))
        call = self._open_calls.get(key)
        if call is None or (name and call.is_over(call_id)):
            call = self._open_calls[key] = _Call(call_id, "", [])
            self._calls.append((choice, call))
        call.id = call.id or call_id
        call.is_custom = call.is_custom or function is custom
        if name != call.name:
            call.name += name
        if arguments := function.get("arguments") or function.get("input"):
            call.pieces.append(string(arguments) or canonical(arguments))

    def reply(self) -> Reply:
        calls = tuple(call.whole() for _, call in sorted(self._calls, key=lambda pair: pair[0]))
        thinking, text = split_thinking("".join(self._text))
        message = Message("assistant", text, calls)
        ended = self.done or bool(self._reason)
        reply = _reply(self._whole, message, "".join(self._reasoning) or thinking, self._reason, ended)
        reply.cost_unsure |= self._ran_tools
        return reply

    def without_usage(self, events: bytes) -> bytes:
        return drop_events(events, _is_only_usage) if events.find(_COUNT_MARK) >= 0 else events


def _is_only_usage(data: bytes) -> bool:
    chunk = _COUNT_MARK in data and load(data, _COMPLETION)
    return bool(chunk and chunk.usage and not chunk.choices and not chunk.error)
