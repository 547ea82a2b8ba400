"""JSON as clients really send it.

msgspec does the work. It refuses lone surrogates, NaN, a byte-order mark and invalid UTF-8, all of which
occur in tool output and which providers accept, so those bodies go through the standard library instead.
"""

import codecs
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Raw, Struct

from loop_guard.calls import Item
from proxy.wire.base import UnreadableError

T = TypeVar("T", bound=Struct)

ABSENT = Raw()
_SURROGATE = re.compile("[\ud800-\udfff]")
_PUNCTUATION = re.compile(r"[ \t\r\n,:]*")


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _whole_if_possible(text: str) -> float | None:
    number = _finite(text)
    return int(number) if number is not None and number.is_integer() and abs(number) < 2**53 else number


_ANY = msgspec.json.Decoder()
_ONE_SPELLING = msgspec.json.Decoder(float_hook=_whole_if_possible)
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])
_ELEMENTS = msgspec.json.Decoder(list[Raw])
_SORTED = msgspec.json.Encoder(order="sorted")
_LENIENT = json.JSONDecoder(parse_constant=_finite, parse_float=_finite)
_SKIPPING = json.JSONDecoder(parse_int=len, parse_float=len)

dump = msgspec.json.encode


def load(data: Item, decoder: msgspec.json.Decoder[Any] = _ANY) -> Any:
    """None for what is not JSON, is nested too deeply, or is not of the decoder's type."""
    try:
        return decoder.decode(data)
    except RecursionError:
        return None
    except ValueError:
        pass
    try:
        value = _LENIENT.decode(str(data, "utf-8-sig", "replace"))
        return decoder.decode(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return None


def canonical(value: Any) -> str:
    """One text for every spelling of a value: keys sorted, no spaces, 1 for 1.0."""
    try:
        text = _SORTED.encode(value)
        return (_SORTED.encode(_ONE_SPELLING.decode(text)) if b".0" in text else text).decode()
    except RecursionError:
        return ""


def members(data: Item) -> dict[str, Item]:
    """An object's values in their own bytes. Of two equal keys the last counts, as it does for providers."""
    try:
        return dict(_MEMBERS.decode(data))
    except (ValueError, RecursionError):
        values = _scan(data, "{}")
        return {load(key): value for key, value in zip(values, values, strict=True)}


def elements(data: Item) -> list[Item]:
    try:
        return list(_ELEMENTS.decode(data))
    except (ValueError, RecursionError):
        return list(_scan(data, "[]"))


def _scan(data: Item, brackets: str) -> Iterator[bytes]:
    """The keys and values inside a pair of brackets."""
    body = bytes(data).removeprefix(codecs.BOM_UTF8).strip()
    text = body.decode("latin-1")  # So that offsets in the text are offsets in the bytes.
    try:
        _SKIPPING.decode(text)
        if text[0] != brackets[0]:
            raise UnreadableError("the body is JSON, but not an object")
        end = 1
        while (gap := _PUNCTUATION.match(text, end)) and text[gap.end()] != brackets[1]:
            end = _SKIPPING.raw_decode(text, gap.end())[1]
            yield body[gap.end() : end]
    except json.JSONDecodeError as error:
        raise UnreadableError(f"the body is not JSON: the fault is at byte {error.pos}") from None
    except RecursionError:
        raise UnreadableError("the body's JSON is nested too deeply") from None


def opens_with(data: Item, character: bytes) -> bool:
    return memoryview(data)[:1] == character


def join_members(fields: Mapping[str, Item]) -> bytes:
    """One join makes one copy, where an encoder's growing buffer would make several."""
    pieces = [piece for key, value in fields.items() for piece in (b",", dump(key), b":", value)]
    return b"".join([b"{", *pieces[1:], b"}"])


def join_elements(items: Sequence[Item]) -> bytes:
    pieces: list[Item] = [b","] * (2 * len(items))
    pieces[1::2] = items
    pieces[:1] = [b"["]
    pieces.append(b"]")
    return b"".join(pieces)


class Envelope(Generic[T]):
    """Reads the top level of a request in one pass.

    A field typed `Raw` or `list[Raw] | None` keeps the client's bytes; a lone value where a list belongs
    is a list of one. Every other field is typed `Any`.
    """

    def __init__(self, shape: type[T]) -> None:
        self._shape = shape
        self._decoder = msgspec.json.Decoder(shape)
        self._fields = msgspec.structs.fields(shape)

    def read(self, body: bytes) -> T:
        try:
            return self._decoder.decode(body)
        except (ValueError, RecursionError):
            found = members(body)
        return self._shape(
            **{f.name: _as_type(found[f.encode_name], f.type) for f in self._fields if f.encode_name in found}
        )


def _as_type(value: Item, kind: Any) -> Any:
    if kind is Any:
        return load(value)
    if kind is Raw:
        return value
    if opens_with(value, b"n"):
        return None
    return elements(value) if opens_with(value, b"[") else [value]
