"""Gemini's function declarations, and its dialect of OpenAPI schemas as JSON Schema."""

from typing import Any

from loop_guard.calls import ToolSpec
from proxy.wire.jsontext import load
from proxy.wire.values import Json, mapping, mappings, number, string, tool_spec

_MAX_DEPTH = 64
_TYPES = ("", "string", "number", "integer", "boolean", "array", "object", "null")
"""In the order of the enum, which Vertex clients send as integers."""
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
_UNCHANGED = ("description", "title", "required", "pattern", "minimum", "maximum", "default", "enum")


def read_tools(tools: Any) -> list[ToolSpec]:
    return [
        tool_spec(function, _parameters(function))
        for tool in mappings(tools)
        for function in mappings(tool.get("functionDeclarations") or tool.get("function_declarations"))
        if string(function.get("name"))
    ]


def _parameters(function: Json) -> Any:
    standard = function.get("parametersJsonSchema") or function.get("parameters_json_schema")
    return standard or _convert(function.get("parameters"), 0)


def _camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(word.capitalize() for word in rest)


def _type_name(value: Any) -> str:
    if type(value) is int:
        return _TYPES[value] if 0 <= value < len(_TYPES) else ""
    return name if (name := string(value).lower()) in _TYPES else ""


def _convert(node: Any, depth: int) -> Json:
    """What has no meaning for validation, or is nested past all use, is left out."""
    if depth > _MAX_DEPTH:
        return {}
    given = {_camel(key).lstrip("$"): value for key, value in mapping(node).items() if value is not None}
    schema = {key: given[key] for key in _UNCHANGED if key in given}
    # 64-bit integers are strings in protobuf's JSON.
    schema |= {key: bound for key in _COUNTS if (bound := number(given.get(key))) is not None}
    if name := _type_name(given.get("type")):
        schema["type"] = name
    for key, standard in (("properties", "properties"), ("defs", "$defs")):
        if key in given:
            schema[standard] = {k: _convert(v, depth + 1) for k, v in mapping(given[key]).items()}
    for key in ("items", "additionalProperties"):
        if key in given:
            schema[key] = given[key] if type(given[key]) is bool else _convert(given[key], depth + 1)
    if options := mappings(given.get("anyOf")):
        schema["anyOf"] = [_convert(option, depth + 1) for option in options]
    if ref := string(given.get("ref")):
        schema["$ref"] = ref.replace("#/defs/", "#/$defs/")
    _fix_enum(schema)
    return {"anyOf": [schema, {"type": "null"}]} if given.get("nullable") else schema


def _fix_enum(schema: Json) -> None:
    """The dialect lists values as strings, whatever their type."""
    values = schema.pop("enum", None)
    if type(values) is list and values:
        is_text = schema.get("type", "string") == "string"
        schema["enum"] = [v if is_text or type(v) is not str else load(v.encode()) for v in values]
