"""Anthropic Messages, also on Vertex."""

from typing import Any

from msgspec import Raw, Struct

from loop_guard.calls import Advisor, CacheWrite, Hosted, Item, Message, Reply, Request, ToolSpec
from proxy.wire.anthropic import messages, replies
from proxy.wire.base import Changes, Endpoint, UnreadableError
from proxy.wire.deferred import in_prompt
from proxy.wire.format import (
    LEAST_THINKING_BUDGET,
    Edits,
    Fields,
    Format,
    Route,
    dearest_cache_write,
    in_region,
    lower_limit,
    lower_thinking_budget,
    model_in_path,
)
from proxy.wire.framing import write_event
from proxy.wire.jsontext import (
    ABSENT,
    Envelope,
    dump,
    elements,
    join_elements,
    join_members,
    load,
    members,
    opens_with,
)
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, mapping, mappings, number, short, string, tool_spec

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
_FREE_CODE_SINCE = "20260209"
"""Code execution is free beside a web tool of this version or a later one."""
_MOST_OTHER_MODELS = 8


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
    inference_geo: Any = None
    compaction: Any = None
    fallbacks: Any = None


_BODY = Envelope(_Body)


class Anthropic(Format):
    name = "anthropic"

    def read_request(self, body: bytes, path: str) -> Request:
        fields = _BODY.read(body)
        if fields.messages is None:
            raise UnreadableError("the body has no `messages`")
        attempts = [
            {"max_tokens": fields.max_tokens, "thinking": fields.thinking},
            *mappings(fields.fallbacks),
        ]
        limits = [number(attempt.get("max_tokens")) for attempt in attempts]
        budget = max(count(mapping(attempt.get("thinking")).get("budget_tokens")) for attempt in attempts)
        return Request(
            reader=self,
            body=body,
            model=string(fields.model) or model_in_path(path),
            items=fields.messages,
            system=fields.system,
            tools=fields.tools,
            kind="compact" if fields.compaction else "generate",
            stream=bool(fields.stream),
            # Zero is a real limit: it only warms the cache.
            output_limit=max((limit for limit in limits if limit is not None), default=None),
            thinking_budget=budget,
            least_output_limit=LEAST_THINKING_BUDGET + 1 if budget else 1,
            continues=string(mapping(fields.thread).get("previous_message_id")),
            service_tier=replies.read_tier(fields.service_tier, fields.speed),
            regional=replies.is_regional(fields.inference_geo) or in_region(path),
            fallbacks=_read_fallbacks(fields.fallbacks, fields.speed) if fields.fallbacks else (),
            cache_write=dearest_cache_write(body),
        )

    def gist(self, entries: bytes) -> object:
        return dearest_cache_write(entries) or None

    def read_entry(self, entry: Json) -> Message:
        return messages.read_message(string(entry.get("role")), entry.get("content"))

    def read_tools(self, tools: Item) -> list[ToolSpec]:
        return [tool_spec(t, t.get("input_schema")) for t in mappings(load(tools)) if string(t.get("name"))]

    def tools_in_prompt(self, tools: Item, body: bytes = b"") -> Item:
        return in_prompt(tools, body)

    def has_unlisted_tools(self, tools: Item) -> bool:
        """Such as `browser_toolset_20260801`. Anthropic itself runs the tools of an `mcp_toolset`."""
        kinds = (string(tool.get("type")) for tool in mappings(load(tools)))
        return any("_toolset" in kind and not kind.startswith("mcp_") for kind in kinds)

    def read_hosted(self, request: Request) -> Hosted:
        hosted = Hosted()
        for tool in mappings(load(request.tools)) if request.tools else ():
            kind, _, version = string(tool.get("type")).rpartition("_")
            uses = count(tool.get("max_uses")) or 1
            if kind == "web_search":
                hosted.uses["web_searches"] = uses
            elif kind == "code_execution":
                hosted.uses["code_executions"] = 1
            elif kind == "advisor" and len(hosted.advisors) < _MOST_OTHER_MODELS:
                hosted.advisors.append(_read_advisor(tool, uses))
            hosted.free_code |= kind in ("web_search", "web_fetch") and version >= _FREE_CODE_SINCE
        if hosted.free_code:
            hosted.uses.pop("code_executions", None)
        return hosted

    def edit_entry(self, entry: Json, splices: Edits) -> None:
        messages.edit_message(entry, splices)

    def change_fields(self, fields: Fields, request: Request, changes: Changes) -> None:
        if changes.items is not None:
            fields["messages"] = join_elements(changes.items)
        if changes.output_limit is not None and request.output_limit != 0:
            _lower_attempt(fields, changes.output_limit)
            if opens_with(fields.get("fallbacks", b""), b"["):
                fallbacks = [
                    _lower_fallback(one, changes.output_limit) for one in elements(fields["fallbacks"])
                ]
                fields["fallbacks"] = join_elements(fallbacks)

    def read_reply(self, body: bytes) -> Reply:
        return replies.read_reply(body)

    def new_assembler(self) -> Assembler:
        return replies.BlockAssembler()

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return dump({"type": "error", "error": {"type": kind, "message": message, "code": code}})

    def error_event(self, status: int, code: str, message: str) -> bytes:
        return write_event(self.error_body(status, code, message), "error")

    def heartbeat(self, request: Request, first: bool, reply_id: str = "") -> bytes:
        return write_event(b'{"type":"ping"}', "ping")


def _read_advisor(tool: Json, uses: int) -> Advisor:
    caching = mapping(tool.get("caching"))
    write: CacheWrite = "1h" if caching.get("ttl") == "1h" else "5m" if caching else ""
    return Advisor(short(tool.get("model")), uses, number(tool.get("max_tokens")), write)


def _read_fallbacks(fallbacks: Any, speed: Any) -> tuple[tuple[str, str], ...]:
    """`"default"` leaves the model to Anthropic."""
    attempts = mappings(fallbacks)[:_MOST_OTHER_MODELS] or [{}]
    return tuple((short(it.get("model")), replies.read_tier("", it.get("speed") or speed)) for it in attempts)


def _lower_attempt(fields: Fields, limit: int) -> None:
    lower_limit(fields, ["max_tokens"], limit, "max_tokens")
    lower_thinking_budget(fields, "thinking", "budget_tokens", limit)


def _lower_fallback(fallback: Item, limit: int) -> Item:
    """A fallback model may have a limit and a thinking budget of its own."""
    if not opens_with(fallback, b"{"):
        return fallback
    fields = members(fallback)
    inherits = load(fields.get("max_tokens", b"null")) is None
    _lower_attempt(fields, limit)
    if inherits:
        del fields["max_tokens"]
    return join_members(fields)


WIRE = Anthropic()
ROUTES: tuple[Route, ...] = (
    ("POST", "/messages/count_tokens|/anthropic/models/count-tokens:rawpredict", Endpoint(WIRE, "free")),
    ("POST", "/messages|/anthropic/models/[^/]+:(stream)?rawpredict", Endpoint(WIRE, "model")),
    ("POST", "/messages/batches", Endpoint(WIRE, "unmetered")),
)
