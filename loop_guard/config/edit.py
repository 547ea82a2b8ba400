"""Changes to the text of a policy file that keep its comments and layout."""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from msgspec import inspect as types
from tomlkit.items import InlineTable

from loop_guard.config.convert import NO_LIMIT, entry_shape, plain, shape_of, unknown_key
from loop_guard.config.errors import ConfigError, KeyPath
from loop_guard.config.schema import Config, project_name

DEFAULTS = "[defaults]"
TOTAL = "[total]"
"""In the place of a project's name, these stand for the tables of those names."""

_SWITCH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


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
        # tomlkit loses track of a table that is spread over the file once it is changed, so parse anew.
        document = tomlkit.parse(text)
        path = (*table_path(project, document), *_split(key))
        if value is None or (isinstance(value, str) and not value.strip()):
            _remove(document, path)
        else:
            _put(document, path, _typed(value, _shape_at(path, value)))
        text = document.as_string()
    return text.replace("\n", "\r\n") if crlf else text


def _split(key: str) -> tuple[str, ...]:
    """`tools.NAME.KEY` has three parts, however many dots are in the name."""
    table, _, rest = key.strip().partition(".")
    name, _, last = rest.rpartition(".")
    return tuple(part for part in (table, name.strip("\"'"), last.strip("\"'")) if part) or (key,)


def _shape_at(path: tuple[str, ...], value: object) -> types.Type:
    shape = shape_of(Config)
    for depth, part in enumerate(path):
        if isinstance(shape, types.StructType):
            fields = {field.encode_name: field.type for field in shape.fields}
            if part not in fields:
                raise unknown_key(part, value, fields, path[:depth])
            shape = plain(fields[part])
        elif entry := entry_shape(shape):
            shape = plain(entry)
        else:
            raise ConfigError("takes a value, and has no keys of its own", path[:depth])
    return shape


def _typed(value: object, shape: types.Type) -> object:
    """Text from a form or a shell as the type that its key takes. What does not fit is left as it is,
    for the parser to refuse."""
    if not isinstance(value, str):
        return list(value) if isinstance(value, tuple) else value
    text = value.strip()
    if isinstance(shape, types.StrType):
        return text
    if text.lower() == NO_LIMIT or isinstance(shape, types.LiteralType):
        return text.lower()
    if isinstance(shape, types.BoolType):
        return _SWITCH.get(text.lower(), text)
    if isinstance(shape, types.IntType | types.FloatType):
        for number in (int, float):
            with suppress(ValueError):
                return number(text.removeprefix("$"))
    elif isinstance(shape, types.VarTupleType | types.ListType) and not entry_shape(shape):
        if not text.startswith("["):
            items = (item.strip() for line in text.splitlines() for item in line.split(","))
            return [_typed(item, plain(shape.item_type)) for item in items if item]
        with suppress(ValueError):
            return tomllib.loads(f"list = {text}")["list"]
    return text


def _put(document: Any, path: tuple[str, ...], value: object) -> None:
    table = document
    for depth, part in enumerate(path[:-1]):
        if part not in table:
            for inner in reversed(path[depth + 1 :]):
                only_tables = isinstance(value, Mapping)
                wrapper = (
                    tomlkit.inline_table() if isinstance(table, InlineTable) else tomlkit.table(only_tables)
                )
                wrapper[inner] = value
                value = wrapper
            table[part] = value
            return
        table = table[part]
        if not isinstance(table, Mapping):
            raise ConfigError("must be a table", path[: depth + 1])
    table[path[-1]] = value


def _remove(document: Any, path: KeyPath) -> None:
    table = document
    for part in path[:-1]:
        table = table.get(part) if isinstance(table, Mapping) else None
    if isinstance(table, dict) and path[-1] in table:
        del table[path[-1]]
    else:
        # A misspelt key can be removed from the file, but removing one that is not there is a slip.
        _shape_at(tuple(map(str, path)), None)
