import pytest

from loop_guard.calls import ToolSpec
from loop_guard.toolsets import Toolset


def doubling(levels, ref="#/$defs/d{}"):
    defs = {f"d{n}": {"$anchor": f"d{n}", "allOf": [{"$ref": ref.format(n + 1)}] * 2} for n in range(levels)}
    return {
        "$ref": ref.format(0),
        "$defs": defs | {f"d{levels}": {"$anchor": f"d{levels}", "type": "object"}},
    }


def validation(schema):
    return Toolset([ToolSpec("t", "", schema)]).validate("t", "no object")[0]


def test_a_schema_with_references_and_patterns_is_checked():
    fields = {"id": {"type": "string", "pattern": r"^[\w-]{1,64}$"}, "pattern": {"type": "string"}}
    assert validation(doubling(4) | {"$id": "urn:tool", "properties": fields}) == "invalid"


@pytest.mark.parametrize(
    "more",
    [
        doubling(16),
        doubling(16, "#d{}"),
        {"properties": {"child": {"$ref": "#"}}},
        {"properties": {f"p{n}": {} for n in range(30_000)}},
        {"properties": {f"p{n}": {"pattern": "a"} for n in range(200)}},
        {"properties": {"p": {"pattern": "(a{300}){300}"}}},
        doubling(1) | {"properties": {"p": {"$id": "urn:inner"}}},
        {"unevaluatedProperties": False},
    ],
    ids=["doubling", "anchors", "recursive", "wide", "patterns", "one pattern", "inner id", "unevaluated"],
)
def test_a_schema_that_may_be_costly_is_not_checked(more):
    assert validation({"type": "object"} | more) == "unchecked"
