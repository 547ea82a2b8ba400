"""Changes as a person gives them, by project, key and typed text, made to a policy file's text."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import inspect as types

from loop_guard.config.convert import NO_LIMIT, entry_shape, plain, shape_of, unknown_key
from loop_guard.config.errors import ConfigError, quoted
from loop_guard.config.schema import Config, Regex, project_name
from loop_guard.config.toml_text import with_value

DEFAULTS = "[defaults]"
TOTAL = "[total]"
"""In the place of a project's name, these stand for the tables of those names."""

_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LIST = re.compile(r"""\[\s*(["']|\]$)""")
_REPEAT = re.compile(r"\{\d+,\d*\}")


def table_path(project: str, written: Mapping[str, Any]) -> tuple[str, ...]:
    """Where a project's keys are, with its name as the file spells it."""
    if project in (DEFAULTS, TOTAL):
        return (project.strip("[]"),)
    projects = written.get("projects")
    names: Iterable[str] = projects if isinstance(projects, Mapping) else ()
    same = (name for name in names if project_name(name) == project_name(project))
    return "projects", next(same, project.strip() or project_name(project))


def edited(text: str, project: str, changes: Mapping[str, object | None]) -> str:
    """`text` must be valid TOML. The result is not checked against the schema."""
    crlf = "\r\n" in text
    text = text.replace("\r\n", "\n")
    for key, value in changes.items():
        path = (*table_path(project, tomllib.loads(text)), *_split(key))
        if value is not None and str(value).strip():
            text = with_value(text, path, _typed(value, _shape_at(path, value)))
        elif (shorter := with_value(text, path, None)) != text:
            text = shorter
        else:
            _shape_at(path, None)  # A misspelt key can be removed from the file, if it is there.
    return text.replace("\n", "\r\n") if crlf else text


def _split(key: str) -> tuple[str, ...]:
    """`tools.NAME.KEY` has three parts, however many dots are in the name."""
    table, _, rest = key.strip().partition(".")
    name, _, last = rest.rpartition(".")
    return tuple(part for part in (table, name.strip("\"'"), last.strip("\"'")) if part) or (key,)


def _shape_at(path: tuple[str, ...], value: object) -> types.Type:
    shape = shape_of(Config)
    for depth, part in enumerate(path):
        shape = plain(shape)
        if isinstance(shape, types.StructType):
            fields = {field.encode_name: field.type for field in shape.fields}
            if part not in fields:
                raise unknown_key(part, value, fields, path[:depth])
            shape = fields[part]
        elif entry := entry_shape(shape):
            shape = entry
        else:
            raise ConfigError("takes a value, and has no keys of its own", path[:depth])
    return shape


def _typed(value: object, shape: types.Type) -> object:
    """Text from a form or a shell as the type that its key takes. What does not fit is left as it is,
    for the parser to refuse."""
    if not isinstance(value, str):
        return list(value) if isinstance(value, tuple) else value
    text, inner = value.strip(), plain(shape)
    if isinstance(inner, types.StrType):
        return text
    if text.lower() == NO_LIMIT and isinstance(shape, types.VarTupleType) and not entry_shape(shape):
        return []
    if text.lower() == NO_LIMIT or isinstance(inner, types.LiteralType):
        return text.lower()
    if isinstance(inner, types.BoolType):
        return _SWITCH.get(text.lower(), text)
    if isinstance(inner, types.IntType | types.FloatType):
        for number in (int, float):
            with suppress(ValueError):
                return number(text.removeprefix("$"))
    elif isinstance(inner, types.VarTupleType) and not entry_shape(inner):
        return _items(text, inner.item_type)
    return text


def _items(text: str, item: types.Type) -> object:
    are_patterns = item == shape_of(Regex)
    if _LIST.match(text) if are_patterns else text.startswith("["):
        with suppress(ValueError):
            return tomllib.loads(f"list = {text}")["list"]
        return text
    if are_patterns:  # A pattern cut at a comma is mostly still valid, and matches nothing.
        return text if "," in _REPEAT.sub("", text) else text.splitlines()
    parts = (part.strip() for line in text.splitlines() for part in line.split(","))
    return [_typed(part, item) for part in parts if part]


def as_typed(items: tuple[str, ...], shape: types.Type) -> str:
    """A list as text that is read back as the same list."""
    joined = ", ".join(items)
    if joined and joined.isprintable() and _typed(joined, shape) == list(items):
        return joined
    literals = (f"'{item}'" if item.isprintable() and "'" not in item else quoted(item) for item in items)
    return f"[{', '.join(literals)}]"
