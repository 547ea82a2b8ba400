"""OpenAI Responses."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct

from loop_guard.calls import Hosted, Item, Message, Reply, Request, ToolSpec
from proxy.wire.base import Changes, Endpoint
from proxy.wire.deferred import in_prompt
from proxy.wire.format import Edits, Fields, Route, highest_limit, lower_limit, model_in_path
from proxy.wire.framing import write_event
from proxy.wire.jsontext import ABSENT, Envelope, dump, join_elements, load, opens_with
from proxy.wire.openai import OpenAIFormat, error_object
from proxy.wire.responses import hosted, items, replies
from proxy.wire.responses.offered import definitions
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, mapping, string

_LEAST_OUTPUT_LIMIT = 16


class _Body(Struct):
    input: list[Raw] | None = None
    instructions: Raw = ABSENT
    tools: Raw = ABSENT
    model: Any = None
    stream: Any = None
    max_output_tokens: Any = None
    previous_response_id: Any = None
    conversation: Any = None
    service_tier: Any = None
    background: Any = None
    background_options: Any = None
    max_tool_calls: Any = None
    prompt_cache_options: Any = None


_BODY = Envelope(_Body)
_ADDED_TOOLS, _FOUND_TOOLS = b'"additional_tools"', b'"tool_search_output"'
_UPDATE = b'"configuration_update"'
_CACHE_MARK = b'"prompt_cache_breakpoint"'
_LONG_TTL = re.compile(_CACHE_MARK + rb'\s*:\s*\{[^{}]{0,200}?"ttl"\s*:\s*"12h"')


class Responses(OpenAIFormat):
    name = "openai-responses"

    def read_request(self, body: bytes, path: str) -> Request:
        fields = _BODY.read(body)
        history: Sequence[Item] = fields.input or []
        if len(history) == 1 and opens_with(history[0], b'"'):
            history = [b'{"role":"user","content":%b}' % history[0]]
        return Request(
            reader=self,
            body=body,
            model=string(fields.model) or model_in_path(path),
            items=history,
            system=fields.instructions,
            tools=_all_tools(body, fields.tools, history),
            kind="compact" if path.lower().rstrip("/").endswith("/compact") else "generate",
            stream=bool(fields.stream),
            output_limit=highest_limit(fields.max_output_tokens),
            least_output_limit=_LEAST_OUTPUT_LIMIT,
            continues=string(fields.previous_response_id),
            conversation=string(fields.conversation) or string(mapping(fields.conversation).get("id")),
            service_tier=string(fields.service_tier).lower(),
            discounted=mapping(fields.background_options).get("completion_window") not in (None, "soonest"),
            most_tool_uses=count(fields.max_tool_calls),
            cache_write="1h" if _asks_for_long_cache(body, fields.prompt_cache_options) else "",
            background=bool(fields.background),
        )

    def gist(self, entries: bytes) -> object:
        if _ADDED_TOOLS in entries or _FOUND_TOOLS in entries or _UPDATE in entries:
            return entries
        return _asks_for_long_cache(entries, None) or None

    def read_entry(self, entry: Json) -> Message:
        return items.read_item(entry)

    def read_tools(self, tools: Item) -> list[ToolSpec]:
        return items.read_tools(load(tools))

    def tools_in_prompt(self, tools: Item, body: bytes = b"") -> Item:
        return in_prompt(tools, b"", listed_keys=("name", "description"))

    def has_unlisted_tools(self, tools: Item) -> bool:
        """Those of an MCP server come to the client for approval, unless the request waives that."""
        offered = definitions(load(tools)) if b'"mcp"' in bytes(tools) else ()
        return any(one.get("type") == "mcp" and one.get("require_approval") != "never" for _, one in offered)

    def read_hosted(self, request: Request) -> Hosted:
        return hosted.read_offered(load(request.tools) if request.tools else None, request.model)

    def edit_entry(self, entry: Json, splices: Edits) -> None:
        items.edit_item(entry, splices)

    def change_fields(self, fields: Fields, request: Request, changes: Changes) -> None:
        if changes.items is not None:
            fields["input"] = join_elements(changes.items)
        if changes.output_limit is not None and request.kind != "compact":  # Compaction takes no limit.
            lower_limit(fields, ["max_output_tokens"], changes.output_limit, "max_output_tokens")

    def read_reply(self, body: bytes) -> Reply:
        return replies.read_reply(body)

    def new_assembler(self) -> Assembler:
        return replies.ItemAssembler()

    def error_event(self, status: int, code: str, message: str) -> bytes:
        """The SDKs raise on the first event; Codex reads only the second."""
        error = error_object(status, code, message)
        failed = _blank_response("", "", "failed") | {"error": {"code": code, "message": message}}
        first = _event("error", code=code, message=message, param=None, error=error)
        return first + _event("response.failed", response=failed)

    def heartbeat(self, request: Request, first: bool, reply_id: str = "") -> bytes:
        """The SDK's stream helper wants `response.created` first, with the id that later events have.
        Until that is known only a comment is safe, though a client that times events will not count it."""
        if not reply_id:
            return b": waiting\n\n"
        if first:
            return _event(
                "response.created", response=_blank_response(reply_id, request.model, "in_progress")
            )
        return _event("keepalive")


def _asks_for_long_cache(body: bytes, options: Any) -> bool:
    """The request can say so, and so can any part of its history."""
    return mapping(options).get("ttl") == "12h" or (_CACHE_MARK in body and bool(_LONG_TTL.search(body)))


def _all_tools(body: bytes, tools: Item, history: Sequence[Item]) -> Item:
    """Codex keeps its tools in the history. An update, or a tool search, adds more there."""
    found: list[Item] = []
    for mark in (_ADDED_TOOLS, _UPDATE, _FOUND_TOOLS):
        if mark is _FOUND_TOOLS and not any(b'"tool_search"' in bytes(one) for one in (tools, *found)):
            break
        left = body.count(mark)
        for item in history:
            if not left:
                break
            if mark in bytes(item):
                left -= 1
                if b'"tools"' in bytes(item):  # an update may change only other settings
                    found.append(item)
    return join_elements([tools or b"null", *found]) if found else tools


def _event(kind: str, **fields: Any) -> bytes:
    return write_event(dump({"type": kind, "sequence_number": 0, **fields}), kind)


def _blank_response(reply_id: str, model: str, status: str) -> Json:
    head = {"id": reply_id, "object": "response", "created_at": 0, "model": model, "status": status}
    return head | {"output": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}


WIRE = Responses()
ROUTES: tuple[Route, ...] = (
    ("POST", "/responses(/compact)?", Endpoint(WIRE, "model")),
    ("POST", "/responses/[^/]+/cancel", Endpoint(WIRE, "retrieve")),
    ("GET", "/responses/[^/]+", Endpoint(WIRE, "retrieve")),
    ("POST", "/responses/input_tokens|/conversations/conv_[^/]+/items", Endpoint(WIRE, "free")),
)
