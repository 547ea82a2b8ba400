"""Finding and changing one key in TOML text, with the rest of the text left as it is."""

import tomllib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from loop_guard.config.errors import ConfigError, KeyPath, show_path

_CLOSERS = ("", "]", '"""', "'''", "]}", "]]")
"""What ends a value of several lines that is cut short."""


def line_of(text: str, path: KeyPath) -> int | None:
    """The line that brings in `path`. No TOML parser keeps positions, so this finds the shortest start
    of the file that has the key."""
    lines = [line + "\n" for line in text.split("\n")]

    def present(count: int) -> bool:
        for end in range(count, len(lines) + 1):
            for closer in _CLOSERS:
                with suppress(tomllib.TOMLDecodeError):
                    return _depth_in(tomllib.loads("".join(lines[:end]) + closer), path) == len(path)
        return False

    line = bisect_left(range(len(lines) + 1), True, key=present)
    return line if 0 < line <= len(lines) else None


def with_value(text: str, path: tuple[str, ...], value: object) -> str:
    """Sets a key, or with None removes it. Line ends are LF.

    Where a key can go depends on how its table is written: under a header, with dots or inline. So each
    draft is read back, and the first one is taken that says what it should and nothing else.
    """
    depth = _depth_in(tomllib.loads(text), path)
    if value is None and depth < len(path):
        return text
    expected = {key: old for key, old in _values(text).items() if key[: len(path)] != path}
    with suppress(tomllib.TOMLDecodeError, TOMLKitError):
        if value is not None:
            expected |= _values(_line(path, value))
        for draft in _drafts(text, path, value, depth):
            with suppress(tomllib.TOMLDecodeError):
                if _values(draft) == expected:
                    return draft
    raise ConfigError("cannot be changed without disturbing other keys. Edit the file itself", path, value)


def _drafts(text: str, path: tuple[str, ...], value: object, depth: int) -> Iterator[str]:
    # tomlkit would put a new key below the next table's comments, and a new table amid dotted keys.
    if depth < len(path):
        above = text.rstrip("\n") + "\n\n" if text.strip() else ""
        yield f"{above}[{show_path(path[:-1])}]\n{_line(path[-1:], value)}\n"
        lines = text.removesuffix("\n").split("\n")
        start = end = line_of(text, path[:depth]) or 0
        while end < len(lines) and lines[end].lstrip()[:1] not in ("", "#", "["):
            end += 1
        for at in (end, start):
            for first in reversed(range(len(path))):
                yield "\n".join([*lines[:at], _line(path[first:], value), *lines[at:], ""])
    document = tomlkit.parse(text)
    table: Any = document
    for part in path[:-1]:
        table = table.setdefault(part, tomlkit.inline_table())
        if not isinstance(table, dict):
            return
    if value is None:
        del table[path[-1]]
    else:
        table[path[-1]] = value
    yield document.as_string()


def _line(path: KeyPath, value: object) -> str:
    holder = tomlkit.array()  # In an array, a table is written inline.
    holder.append(value)
    return f"{show_path(path)} = {holder.as_string()[1:-1]}"


def _depth_in(node: Any, path: KeyPath) -> int:
    for depth, part in enumerate(path):
        try:
            node = node[part]
        except (LookupError, TypeError):
            return depth
    return len(path)


def _values(text: str) -> dict[KeyPath, object]:
    """Floats stay text, since NaN would not equal itself."""

    def flat(table: dict[str, Any], path: KeyPath) -> Iterator[tuple[KeyPath, object]]:
        for key, value in table.items():
            yield from flat(value, (*path, key)) if isinstance(value, dict) else [((*path, key), value)]

    return dict(flat(tomllib.loads(text, parse_float=str), ()))
