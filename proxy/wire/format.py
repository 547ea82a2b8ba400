"""What the formats share. A format subclasses `Format` and lists its routes."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from loop_guard.calls import CacheWrite, Hosted, Item, Message, Reply, Request, Splice, ToolSpec
from proxy.wire.base import Changes, Endpoint, StreamReader
from proxy.wire.content import read_content
from proxy.wire.jsontext import dump, join_members, load, members, opens_with
from proxy.wire.stream import Assembler, Stream
from proxy.wire.values import Json, error_text, mapping, mappings, number

Route = tuple[str, str, Endpoint]
"""A method, a pattern for the end of a lower-case path, and what they mean."""
Fields = dict[str, Item]
Edits = Mapping[int, Sequence[Splice]]

LEAST_THINKING_BUDGET = 1024
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments|tunedModels|endpoints)/([^/:]+)")
_CACHE_MARK = b'"cache_control"'
_CACHE_SETTINGS = re.compile(rb"\s*:\s*(\{[^{}]*+)")


class Format:
    """A `Wire` in terms of decoded entries. The defaults suit a format with no tools and no streams."""

    name: str

    def read_entry(self, entry: Json) -> Message:
        raise NotImplementedError

    def edit_entry(self, entry: Json, splices: Edits) -> None:
        raise NotImplementedError

    def change_fields(self, fields: Fields, request: Request, changes: Changes) -> None:
        raise NotImplementedError

    def read_reply(self, body: bytes) -> Reply:
        raise NotImplementedError

    def new_assembler(self) -> Assembler:
        raise NotImplementedError

    def read_message(self, item: Item) -> Message:
        entry = load(item)
        return self.read_entry(entry) if type(entry) is dict else Message("other")

    def gist(self, entries: bytes) -> object:
        return None

    def read_system(self, system: Item) -> str:
        return read_content(load(system), []) if system else ""

    def read_tools(self, tools: Item) -> list[ToolSpec]:
        return []

    def tools_in_prompt(self, tools: Item, body: bytes = b"") -> Item:
        return tools

    def has_unlisted_tools(self, tools: Item) -> bool:
        return False

    def read_hosted(self, request: Request) -> Hosted:
        return Hosted()

    def edit_item(self, item: Item, splices: Edits) -> bytes:
        entry = load(item)
        if type(entry) is not dict or not any(splices.values()):
            return bytes(item)
        self.edit_entry(entry, splices)
        try:
            return dump(entry)
        except RecursionError:
            return bytes(item)

    def rewrite(self, request: Request, changes: Changes) -> bytes:
        if request.kind == "embed" or changes == Changes(limit_field=changes.limit_field):
            return request.body
        fields = members(request.body)
        self.change_fields(fields, request, changes)
        return join_members(fields)

    def open_stream(self, hide_usage: bool) -> StreamReader:
        return Stream(self.new_assembler(), self.read_reply, hide_usage)


def model_in_path(path: str) -> str:
    """Gemini and Vertex name the model in the path, Azure a deployment."""
    return match[1] if (match := _MODEL_IN_PATH.search(path)) else ""


def in_region(path: str) -> bool:
    """Vertex names a location in the path."""
    return "/locations/" in path and "/locations/global/" not in path


def highest_limit(*limits: Any) -> int | None:
    """Which of two spellings a provider obeys is not known. Zero and below mean no limit to some."""
    given = [number(limit) or 0 for limit in limits if limit is not None]
    return max(given) if given and all(given) else None


def lower_limit(fields: Fields, names: Sequence[str], limit: int, default_name: str) -> None:
    """Brings every spelling of the output limit down to `limit`."""
    own = {name: value for name in names if name in fields and (value := load(fields[name])) is not None}
    for name in names:
        if name not in own:
            fields.pop(name, None)
    for name, value in (own or {default_name: None}).items():
        if not 0 < (number(value) or 0) <= limit:
            fields[name] = dump(limit)


def inner_fields(fields: Fields, name: str) -> Fields:
    return members(fields[name]) if opens_with(fields.get(name, b""), b"{") else {}


def lower_thinking_budget(fields: Fields, name: str, key: str, limit: int) -> None:
    """Claude refuses a budget that is not below the output limit.

    Each new value misses the prompt cache, so it falls in few, large steps as the money runs out.
    """
    settings = inner_fields(fields, name)
    if key in settings and (budget := number(load(settings[key])) or 0) >= limit:
        while budget > max(LEAST_THINKING_BUDGET, limit * 3 // 4):  # the rest is for the answer
            budget //= 4
        settings[key] = dump(max(LEAST_THINKING_BUDGET, budget))
        fields[name] = join_members(settings)


def dearest_cache_write(body: bytes) -> CacheWrite:
    """Inside a string the quotes would be escaped, so text that speaks of cache marks is not one."""
    dearest: CacheWrite = ""
    at = body.find(_CACHE_MARK)
    while at >= 0:
        at += len(_CACHE_MARK)
        if (match := _CACHE_SETTINGS.match(body, at)) and b'"ephemeral"' in match[1]:
            if b'"1h"' in match[1]:
                return "1h"
            dearest = "5m"
        at = body.find(_CACHE_MARK, at)
    return dearest


def failed_reply(body: bytes) -> Reply:
    """For a body with no output. Google may wrap an error in a list; others have no `error` field."""
    document = mapping(next(iter(mappings(load(body))), None))
    error = error_text(document.get("error") or document.get("message") or document.get("detail"))
    return Reply(message=Message("assistant"), finish="error" if error else "", error=error)
