"""The tools that a request offers, read once per distinct list, and the check of a call against them."""

from collections.abc import Callable
from typing import Any

import msgspec
from xxhash import xxh3_128_digest

from loop_guard.calls import Item, Message, Reader, Request, ToolCall, ToolSpec
from loop_guard.history import stored_form
from loop_guard.records import Validation
from loop_guard.schema_cost import is_cheap

Check = Callable[[Any], tuple[Validation, str]]

NOT_JSON: Any = object()
MAX_PATTERN_BYTES = 1 << 20
"""Once compiled."""


def parse_arguments(call: ToolCall) -> Any:
    try:
        return msgspec.json.decode(call.arguments or "{}")
    except (msgspec.DecodeError, RecursionError):
        return NOT_JSON


def strings_in(arguments: Any) -> list[str]:
    """The arguments that are text."""
    values = arguments.values() if isinstance(arguments, dict) else (arguments,)
    return [value for value in values if isinstance(value, str)]


def _no_fetching(uri: str) -> Any:
    raise LookupError(uri)


def _as_message(specs: list[ToolSpec]) -> Message:
    return Message("other", msgspec.json.encode(specs).decode())


class Toolset:
    def __init__(
        self, specs: list[ToolSpec], in_prompt: list[ToolSpec] | None = None, has_unlisted: bool = False
    ) -> None:
        self.specs = {spec.full_name: spec for spec in specs}
        self.by_name: dict[str, list[ToolSpec]] = {}
        """Several groups can have a tool of one name."""
        for spec in self.specs.values():
            self.by_name.setdefault(spec.name, []).append(spec)
        whole = _as_message(specs)
        self.key, self.body = stored_form(whole)
        self.message = whole if in_prompt is None else _as_message(in_prompt)
        """The definitions that count as input."""
        self._names_all = bool(specs) and not has_unlisted
        self._checks: dict[str, Check | None] = {}

    def validate(self, name: str, arguments: Any, group: str = "") -> tuple[Validation, str]:
        """The result, and what is wrong with invalid arguments."""
        alike = self.by_name.get(name, ())
        name = f"{group}.{name}" if group else name
        if name not in self.specs:
            if not self._names_all or len(alike) > 1:
                return "unchecked", ""
            if not alike:
                return "unknown_tool", ""
            name = alike[0].full_name  # a gateway can drop a group, or add one
        if name not in self._checks:
            self._checks[name] = _compile(self.specs[name].schema)
        check = self._checks[name]
        if check is None:
            return "unchecked", ""
        return ("invalid", "the arguments are not JSON") if arguments is NOT_JSON else check(arguments)


def _compile(schema: dict[str, Any] | None) -> Check | None:
    if schema is None or not is_cheap(schema):
        return None
    import jsonschema_rs

    try:
        # The schema comes from the client: it may not make us fetch, or backtrack without end.
        validator = jsonschema_rs.validator_for(
            schema,
            retriever=_no_fetching,
            validate_formats=False,
            pattern_options=jsonschema_rs.RegexOptions(size_limit=MAX_PATTERN_BYTES),
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None

    def check(arguments: Any) -> tuple[Validation, str]:
        try:
            validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            return "invalid", f"{place}: {error.message}" if place else error.message
        except ValueError:  # nested too deeply to check
            return "unchecked", ""
        return "valid", ""

    return check


def _read(reader: Reader, tools: Item) -> Toolset:
    shown = reader.tools_in_prompt(tools)
    in_prompt = None if shown is tools else reader.read_tools(shown)
    return Toolset(reader.read_tools(tools), in_prompt, reader.has_unlisted_tools(tools))


class Toolsets:
    def __init__(self, size: int = 256) -> None:
        self._size = size
        self._known: dict[bytes, Toolset] = {}

    def read(self, request: Request) -> Toolset | None:
        if not len(request.tools):
            return None
        digest = xxh3_128_digest(request.tools)
        toolset = self._known.pop(digest, None) or _read(request.reader, request.tools)
        self._known[digest] = toolset
        if len(self._known) > self._size:
            del self._known[next(iter(self._known))]
        return toolset
