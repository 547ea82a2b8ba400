"""TOML values into the schema's types. msgspec could do it alone, but its errors name neither the
project nor the nearest valid choice."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

from msgspec import inspect as types

from loop_guard.config.errors import ConfigError, KeyPath, nearest, quoted, show_path
from loop_guard.config.formats import FORMATS
from loop_guard.config.schema import Config, Policy

NO_LIMIT = "none"
"""TOML has no null. This word lifts a limit that `[defaults]` or a built-in default sets."""

_LARGEST_NUMBER = 10**15


@cache
def shape_of(struct: object) -> types.Type:
    return types.type_info(struct)


def plain(shape: types.Type) -> types.Type:
    """Without annotations and without `| None`."""
    if isinstance(shape, types.Metadata):
        return plain(shape.type)
    if isinstance(shape, types.UnionType):
        return plain(_without_none(shape))
    return shape


def _without_none(union: types.UnionType) -> types.Type:
    (only,) = (member for member in union.types if not isinstance(member, types.NoneType))
    return only


def entry_shape(shape: types.Type) -> types.Type | None:
    """For a table with names of the user's choice: a dict, or a tuple of (name, entry) pairs."""
    match shape:
        case types.DictType(value_type=entry):
            return entry
        case types.VarTupleType(item_type=types.TupleType(item_types=(types.StrType(), entry))):
            return entry
    return None


def convert(value: Any, shape: types.Type, path: KeyPath = ()) -> Any:
    if entry := entry_shape(shape):
        entries = {name: convert(item, entry, (*path, name)) for name, item in _table(value, path).items()}
        return entries if isinstance(shape, types.DictType) else tuple(entries.items())
    match shape:
        case types.UnionType():
            lifted = value == NO_LIMIT and not isinstance(plain(shape), types.StrType)
            return None if lifted else _optional(value, _without_none(shape), path)
        case types.Metadata():
            return _formatted(convert(value, shape.type, path), (shape.extra or {}).get("format"), path)
        case types.StructType():
            return _struct(_table(value, path), shape, path)
        case types.VarTupleType() | types.ListType():
            if not isinstance(value, list):
                raise ConfigError("must be a list, in square brackets: ['one', 'another']", path, value)
            items = [convert(item, shape.item_type, (*path, index)) for index, item in enumerate(value)]
            return items if isinstance(shape, types.ListType) else tuple(items)
        case types.IntType() | types.FloatType():
            return _number(value, shape, path)
        case types.LiteralType() if value not in shape.values:
            raise ConfigError(_not_a_choice(value, [str(choice) for choice in shape.values]), path, value)
        case types.BoolType() if not isinstance(value, bool):
            raise ConfigError("must be true or false, with no quotes", path, value)
        case types.StrType() if not isinstance(value, str):
            raise ConfigError("must be text, in quotes", path, value)
    return value


def _optional(value: Any, shape: types.Type, path: KeyPath) -> Any:
    try:
        return convert(value, shape, path)
    except ConfigError as error:
        is_limit = str(path[-1]).startswith("max_") or str(path[-1]).endswith("_budget_usd")
        if is_limit:
            error.problem += f'. For no limit, write "{NO_LIMIT}"'
        raise


def _table(value: Any, path: KeyPath) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ConfigError("must be a table, with a [header] in single brackets", path, value)
    return value


def _struct(table: dict[str, Any], shape: types.StructType, path: KeyPath) -> Any:
    fields = {field.encode_name: field for field in shape.fields}
    values = {}
    for key, value in table.items():
        if key not in fields:
            raise unknown_key(key, value, fields, path)
        values[fields[key].name] = convert(value, fields[key].type, (*path, key))
    if missing := [key for key, field in fields.items() if field.required and key not in table]:
        raise ConfigError(f"needs {' and '.join(missing)}", path)
    try:
        return shape.cls(**values)
    except ValueError as error:
        raise ConfigError(str(error), path) from None


def unknown_key(key: str, value: object, known: Iterable[str], table: KeyPath) -> ConfigError:
    near = nearest(key, known)
    if table in ((), ("total",)) and key in Policy.__struct_fields__:
        advice = "It belongs under [defaults] or [projects.NAME]"
    elif table and key in Config.__struct_fields__:
        advice = f"[{key}] is a table of its own, for all projects"
    else:
        advice = f"Did you mean {near}?" if near else f"The keys here are {', '.join(known)}"
    if isinstance(value, dict) and len(table) > 1 and not near:
        whole = show_path((*table[:-1], f"{table[-1]}.{key}"))
        advice += f". If the dot is part of a name, write [{whole}]"
    # Text under a key that we do not know may be a credential.
    shown = None if isinstance(value, str | list) and near not in Policy.__struct_fields__ else value
    return ConfigError(f"unknown key. {advice}", (*table, key), shown)


def _number(value: Any, shape: types.IntType | types.FloatType, path: KeyPath) -> float:
    whole = isinstance(shape, types.IntType)
    least = shape.ge or 0
    most = _LARGEST_NUMBER if shape.le is None else shape.le
    if isinstance(value, bool) or not isinstance(value, int | float):
        problem = "must be a number, such as " + ("25" if whole else "0.50") + ", with no quotes or unit"
    elif isinstance(value, float) and not math.isfinite(value):
        problem = "must be a finite number"
    elif value < least:
        problem = f"must be {least:g} or more"
    elif shape.gt is not None and value <= shape.gt:
        problem = f"must be more than {shape.gt:g}"
    elif value > most:
        problem = f"must be at most {most:,}"
    elif whole and value != int(value):
        problem = "must be a whole number"
    else:
        return int(value) if whole else float(value)
    raise ConfigError(problem, path, value)


def _not_a_choice(value: object, choices: list[str]) -> str:
    near = nearest(value, choices) if isinstance(value, str) else None
    listed = f"must be one of {', '.join(map(quoted, choices))}"
    return f"{listed}. Did you mean {quoted(near)}?" if near else listed


def _formatted(value: Any, format_name: str | None, path: KeyPath) -> Any:
    try:
        return FORMATS[format_name](value) if format_name else value
    except ValueError as error:
        raise ConfigError(str(error), path, value) from None
