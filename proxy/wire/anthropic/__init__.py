"""Anthropic Messages, also on Vertex."""

from typing import Any

from msgspec import Raw, Struct

from loop_guard.calls import Item, Message, Reply, Request, ToolSpec
from proxy.wire.anthropic import messages, replies
from proxy.wire.base import Changes, Endpoint, UnreadableError
from proxy.wire.format import (
    LEAST_THINKING_BUDGET,
    Edits,
    Fields,
    Format,
    Route,
    dearest_cache_write,
    lower_limit,
    lower_thinking_budget,
    model_in_path,
)
from proxy.wire.framing import write_event
from proxy.wire.jsontext import ABSENT, Envelope, dump, join_elements, load
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, mapping, mappings, number, string, tool_spec

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class _Body(Struct):
    messages: list[Raw] | None = None
    system: Raw = ABSENT
    tools: Raw = ABSENT
    model: Any = None
    stream: Any = None
    max_tokens: Any = None
    thinking: Any = None
    thread: Any = None
    service_tier: Any = None
    speed: Any = None


_BODY = Envelope(_Body)


class Anthropic(Format):
    name = "anthropic"

    def read_request(self, body: bytes, path: str) -> Request:
        fields = _BODY.read(body)
        if fields.messages is None:
            raise UnreadableError("the body has no `messages`")
        budget = count(mapping(fields.thinking).get("budget_tokens"))
        return Request(
            reader=self,
            body=body,
            model=string(fields.model) or model_in_path(path),
            items=fields.messages,
            system=fields.system,
            tools=fields.tools,
            stream=bool(fields.stream),
            output_limit=number(fields.max_tokens),  # Zero is a real limit: it only warms the cache.
            thinking_budget=budget,
            least_output_limit=LEAST_THINKING_BUDGET + 1 if budget else 1,
            continues=string(mapping(fields.thread).get("previous_message_id")),
            service_tier=replies.read_tier(fields.service_tier, fields.speed),
            cache_write=dearest_cache_write(body),
        )

    def read_entry(self, entry: Json) -> Message:
        return messages.read_message(string(entry.get("role")), entry.get("content"))

    def read_tools(self, tools: Item) -> list[ToolSpec]:
        return [tool_spec(t, t.get("input_schema")) for t in mappings(load(tools)) if string(t.get("name"))]

    def edit_entry(self, entry: Json, splices: Edits) -> None:
        messages.edit_message(entry, splices)

    def change_fields(self, fields: Fields, request: Request, changes: Changes) -> None:
        if changes.items is not None:
            fields["messages"] = join_elements(changes.items)
        if changes.output_limit is not None and request.output_limit != 0:
            lower_limit(fields, ["max_tokens"], changes.output_limit, "max_tokens")
            lower_thinking_budget(fields, "thinking", "budget_tokens", changes.output_limit)

    def read_reply(self, body: bytes) -> Reply:
        return replies.read_reply(body)

    def new_assembler(self) -> Assembler:
        return replies.BlockAssembler()

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return dump({"type": "error", "error": {"type": kind, "message": message, "code": code}})

    def error_event(self, status: int, code: str, message: str) -> bytes:
        return write_event(self.error_body(status, code, message), "error")

    def heartbeat(self, request: Request, first: bool) -> bytes:
        return write_event(b'{"type":"ping"}', "ping")


WIRE = Anthropic()
ROUTES: tuple[Route, ...] = (
    ("POST", "/messages/count_tokens|/anthropic/models/count-tokens:rawpredict", Endpoint(WIRE, "free")),
    ("POST", "/messages|/anthropic/models/[^/]+:(stream)?rawpredict", Endpoint(WIRE, "model")),
    ("POST", "/messages/batches", Endpoint(WIRE, "unmetered")),
)
