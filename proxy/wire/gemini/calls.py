"""Gemini's function calls. Vertex can send one in pieces: a name, then values by JSON path, then an end.

Clients join odd pieces in different ways, so no value is dropped: a tool rule must see whatever may be run.
"""

import re
from itertools import pairwise
from typing import Any

from loop_guard.calls import ToolCall
from proxy.wire.jsontext import load
from proxy.wire.values import Json, mappings, string, tool_call

Path = tuple[str | int, ...]

_MOST_STEPS = 64
_STEP = re.compile(
    r"""\.([^.\[]++)|\[\s*+(?:([0-9]{1,18})|"((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)')\s*+\]"""
)
_QUOTING = re.compile(r'\\.|"')
_AS_IN_JSON = {"\\'": "'", '"': '\\"'}
_NULL_KEYS = ("nullValue", "null_value")
_NO_VALUE_KEYS = ("jsonPath", "json_path", "willContinue", "will_continue", *_NULL_KEYS)
_UNPLACED = "(unplaced)"


class _Text(list[str]):
    """The pieces of one string."""


class _Branch(dict[Any, Any]):
    """An object, or an array by index, so that a large index takes no room."""

    is_array = False


class _Call:
    def __init__(self, name: str, call_id: str) -> None:
        self.name, self.id = name, call_id
        self._values: list[tuple[Path, Any]] = []
        self._texts: dict[Path, list[_Text]] = {}
        self._open: set[Path] = set()

    def add(self, piece: Json) -> None:
        if whole := piece.get("args"):
            members = whole if type(whole) is dict else {"args": whole}
            self._values += [((key,), value) for key, value in members.items()]
        for argument in mappings(_arguments(piece)):
            path = _read_path(string(argument.get("jsonPath") or argument.get("json_path")))
            given = [v for key, v in argument.items() if v is not None and key not in _NO_VALUE_KEYS]
            for value in given:
                self._add_value(path, value)
            if path in self._texts:
                (self._open.add if _continues(argument) else self._open.discard)(path)
            elif not given and any(key in argument for key in _NULL_KEYS):
                self._values.append((path, None))

    def _add_value(self, path: Path, value: Any) -> None:
        if type(value) is not str:
            self._values.append((path, value))
            return
        # More for a string that has ended: a client may append it or start again, so both are kept.
        texts = self._texts.setdefault(path, [])
        if not texts or (value and path not in self._open):
            texts[1:] = [_Text()]
            self._values.append((path, texts[-1]))
        for text in texts:
            text.append(value)

    def whole(self) -> ToolCall:
        root, unplaced = _Branch(), _Branch()
        for path, given in self._values:
            value = "".join(given) if type(given) is _Text else given
            if not _put(root, path, value):
                unplaced[str(len(unplaced) + 1)] = value
        if unplaced:
            if _UNPLACED in root:
                unplaced["0"] = root[_UNPLACED]
            root[_UNPLACED] = unplaced
        return tool_call(self.name, _plain(root), self.id)


def read_calls(pieces: list[Json]) -> tuple[ToolCall, ...]:
    """`pieces` are the `functionCall` objects of one content, in order. A call that broke off counts."""
    whole = []
    for piece in pieces:
        if not piece.get("name") or _continues(piece) or _arguments(piece):
            return tuple(call.whole() for call in _join(pieces))
        whole.append(tool_call(piece["name"], piece.get("args"), piece.get("id")))
    return tuple(whole)


def _arguments(piece: Json) -> Any:
    return piece.get("partialArgs") or piece.get("partial_args")


def _continues(piece: Json) -> bool:
    return bool(piece.get("willContinue") or piece.get("will_continue"))


def _join(pieces: list[Json]) -> list[_Call]:
    calls: list[_Call] = []
    unfinished: dict[str, _Call] = {}  # by id; under "" is the call of the last piece
    for piece in pieces:
        name, call_id = string(piece.get("name")), string(piece.get("id"))
        call = unfinished.get(call_id)
        if call is None and not name and not piece.get("args"):
            call = unfinished.get("") or (calls[-1] if calls else None)
        has_values = bool(piece.get("args") or _arguments(piece))
        opens = name and not (call_id or has_values) and _continues(piece)
        if call is None or opens or name not in ("", call.name):
            if not (name or has_values):
                continue
            calls.append(call := _Call(name, call_id))
        call.add(piece)
        call.id = call.id or call_id
        for key in ("", call.id):
            if _continues(piece):
                unfinished[key] = call
            else:
                unfinished.pop(key, None)
    return calls


def _read_path(text: str) -> Path:
    """One that names no single place in an object is taken for a key."""
    steps: list[str | int] = []
    at = 1
    while len(steps) < _MOST_STEPS and (step := _STEP.match(text, at)):
        name, index, double, single = step.groups()
        steps.append(int(index) if index else name or _unquoted(double or single or ""))
        at = step.end()
    return (
        tuple(steps) if text[:1] == "$" and at == len(text) and steps and type(steps[0]) is str else (text,)
    )


def _unquoted(key: str) -> str:
    escaped = _QUOTING.sub(lambda found: _AS_IN_JSON.get(found[0], found[0]), key)
    return string(load(f'"{escaped}"'.encode())) or key


def _put(root: _Branch, path: Path, value: Any) -> bool:
    """False when something else has the place."""
    branch = root
    for step, following in pairwise(path):
        if step not in branch:
            branch[step] = _Branch()
            branch[step].is_array = type(following) is int
        branch = branch[step]
        if type(branch) is not _Branch or branch.is_array != (type(following) is int):
            return False
    return bool(branch.setdefault(path[-1], value) == value)


def _plain(value: Any) -> Any:
    if type(value) is not _Branch:
        return value
    if value.is_array:
        return [_plain(value[index]) for index in sorted(value)]
    return {key: _plain(member) for key, member in value.items()}
