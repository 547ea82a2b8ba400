"""OpenAI Chat Completions, and the vendors that copy it."""

from typing import Any

from msgspec import Raw, Struct

from loop_guard.calls import OWN_TEXT, Hosted, Item, Message, Reply, Request, ToolSpec
from proxy.wire.base import Changes, Endpoint, UnreadableError
from proxy.wire.chat import messages, replies
from proxy.wire.content import edit_content
from proxy.wire.deferred import in_prompt
from proxy.wire.format import (
    LEAST_THINKING_BUDGET,
    Edits,
    Fields,
    Route,
    dearest_cache_write,
    highest_limit,
    in_region,
    inner_fields,
    lower_limit,
    lower_thinking_budget,
    model_in_path,
)
from proxy.wire.framing import write_event
from proxy.wire.jsontext import ABSENT, Envelope, dump, join_elements, join_members, load
from proxy.wire.openai import OpenAIFormat
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, mapping, mappings, string, tool_spec

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")


class _Body(Struct):
    messages: list[Raw] | None = None
    tools: Raw = ABSENT
    functions: Raw = ABSENT
    model: Any = None
    stream: Any = None
    stream_options: Any = None
    max_tokens: Any = None
    max_completion_tokens: Any = None
    n: Any = None
    service_tier: Any = None
    thinking: Any = None
    reasoning: Any = None


_BODY = Envelope(_Body)


class Chat(OpenAIFormat):
    name = "openai-chat"

    def read_request(self, body: bytes, path: str) -> Request:
        fields = _BODY.read(body)
        if fields.messages is None:
            raise UnreadableError("the body has no `messages`")
        model = string(fields.model) or model_in_path(path)
        # Gateways pass Claude's thinking budget and cache marks through this format.
        is_claude = "claude" in model
        budget = is_claude and (
            mapping(fields.thinking).get("budget_tokens") or mapping(fields.reasoning).get("max_tokens")
        )
        return Request(
            reader=self,
            body=body,
            model=model,
            items=fields.messages,
            tools=fields.tools if len(fields.tools) > len("null") else fields.functions,
            stream=bool(fields.stream),
            output_limit=highest_limit(fields.max_tokens, fields.max_completion_tokens),
            thinking_budget=count(budget),
            least_output_limit=LEAST_THINKING_BUDGET + 1 if count(budget) else 1,
            choices=count(fields.n) or 1,
            service_tier=string(fields.service_tier).lower(),
            regional=in_region(path),
            cache_write=dearest_cache_write(body) if is_claude else "",
            lacks_usage=bool(fields.stream) and not mapping(fields.stream_options).get("include_usage"),
        )

    def gist(self, entries: bytes) -> object:
        return dearest_cache_write(entries) or None

    def read_entry(self, entry: Json) -> Message:
        return messages.read_message(entry)

    def read_tools(self, tools: Item) -> list[ToolSpec]:
        definitions = [mapping(t.get("function") or t.get("custom")) or t for t in mappings(load(tools))]
        return [tool_spec(tool, tool.get("parameters")) for tool in definitions if string(tool.get("name"))]

    def tools_in_prompt(self, tools: Item, body: bytes = b"") -> Item:
        """Only gateways defer tools in this format, and they need a search tool. Others ignore the mark."""
        return in_prompt(tools, body) if b"tool_search" in bytes(tools) else tools

    def read_hosted(self, request: Request) -> Hosted:
        return Hosted({"preview_searches": 1} if replies.always_searches(request.model) else {})

    def edit_entry(self, entry: Json, splices: Edits) -> None:
        role = entry.get("role")
        own = splices.get(0 if role in messages.RESULT_ROLES else OWN_TEXT)
        if own and role != "assistant":  # That holds no result, and is read without its thinking.
            edit_content(entry, "content", own)

    def change_fields(self, fields: Fields, request: Request, changes: Changes) -> None:
        if changes.items is not None:
            fields["messages"] = join_elements(changes.items)
        if changes.output_limit is not None:
            lower_limit(fields, _LIMIT_FIELDS, changes.output_limit, changes.limit_field)
            if request.thinking_budget:
                lower_thinking_budget(fields, "thinking", "budget_tokens", changes.output_limit)
                lower_thinking_budget(fields, "reasoning", "max_tokens", changes.output_limit)
        if changes.ask_for_usage and request.stream:
            options = inner_fields(fields, "stream_options") | {"include_usage": b"true"}
            fields["stream_options"] = join_members(options)

    def read_reply(self, body: bytes) -> Reply:
        return replies.read_reply(body)

    def new_assembler(self) -> Assembler:
        return replies.ChunkAssembler()

    def heartbeat(self, request: Request, first: bool, reply_id: str = "") -> bytes:
        choice = {"index": 0, "delta": {}, "finish_reason": None}
        chunk = {"id": reply_id, "object": "chat.completion.chunk", "created": 0, "model": request.model}
        return write_event(dump(chunk | {"choices": [choice]}))


WIRE = Chat()
ROUTES: tuple[Route, ...] = (
    ("POST", "/chat/completions", Endpoint(WIRE, "model")),
    ("POST", "/(de)?tokenize", Endpoint(WIRE, "free")),
    ("POST", "/threads/[^/]+/messages", Endpoint(WIRE, "unmetered")),  # Assistants, not Anthropic.
)
