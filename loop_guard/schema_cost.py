"""Whether a client's JSON Schema is cheap to check against. A validator cannot be interrupted, and forty
definitions that each refer twice to the next keep one busy for hours."""

from typing import Any

MAX_PARTS = 20_000
PATTERN_PARTS = 200
_UNBOUNDED = frozenset(("$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"))


def is_cheap(schema: dict[str, Any]) -> bool:
    """Counts the parts with every `$ref` written out, so a recursive schema is never cheap."""
    waiting: list[Any] = [schema]
    parts, refers, has_inner_id = 0, False, False
    while waiting and parts <= MAX_PARTS:
        node = waiting.pop()
        if type(node) is list:
            parts += len(node)
            waiting += node
        elif type(node) is dict:
            if not _UNBOUNDED.isdisjoint(node):
                return False
            if type(ref := node.get("$ref")) is str:
                if (target := _pointed_at(schema, ref)) is None:
                    return False
                waiting.append(target)
                refers = True
            # An inner id changes what the references under it point at.
            has_inner_id |= node is not schema and str in (type(node.get("$id")), type(node.get("id")))
            parts += len(node) + PATTERN_PARTS * _patterns_in(node)
            waiting += node.values()
    return parts <= MAX_PARTS and not (refers and has_inner_id)


def _patterns_in(node: dict[str, Any]) -> int:
    named = node.get("patternProperties")
    return (type(node.get("pattern")) is str) + (len(named) if type(named) is dict else 0)


def _pointed_at(schema: Any, ref: str) -> Any:
    """None for all but a plain pointer into this schema."""
    start, *steps = ref.split("/")
    if start != "#" or "~" in ref or "%" in ref:
        return None
    for step in steps:
        schema = schema.get(step) if type(schema) is dict else None
    return schema
