"""Makes a record storable, so that one bad value costs no more than that value."""

from math import isfinite
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

T = TypeVar("T")

_INT64_MAX = 2**63 - 1


def repaired(value: T) -> T:
    """A lone surrogate becomes `?`, NaN and infinity zero, and an integer the nearest that fits 64 bits."""
    result: Any = value
    match value:
        case Struct():
            result = type(value)(*map(repaired, structs.astuple(value)))
        case tuple() | list():
            result = tuple(map(repaired, value))
        case dict():
            result = {repaired(key): repaired(item) for key, item in value.items()}
        case str():
            result = value.encode(errors="replace").decode()
        case float() if not isfinite(value):
            result = 0.0
        case int() if abs(value) > _INT64_MAX:
            result = max(-_INT64_MAX - 1, min(value, _INT64_MAX))
    return cast(T, result)
