"""The rows of a JSON or JSON Lines file, each with the place by which a person can find it."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader, TextIOWrapper
from typing import IO, Any, NamedTuple

from proxy.wire.jsontext import load

MAX_ROW_CHARS = 256 << 20
"""Of a line, or of a file that is one JSON document."""
_TOO_LARGE = f"it is larger than {MAX_ROW_CHARS >> 20} MiB"
_CR_BETWEEN_ROWS = re.compile(r"\r(?<=[}\]]\r)(?=\s*[{\[])")
"""Anywhere else a bare CR belongs to its row: JSON allows one between any two tokens."""


class Row(NamedTuple):
    place: str
    value: Any = None
    problem: str = ""


def read_rows(file: IO[bytes], name: str) -> Iterator[Row]:
    """Nothing is raised: a fault is a row with a `problem`, and what can still be read follows it."""
    name = name.lower()
    if name.removesuffix(".gz").endswith((".csv", ".parquet")):
        yield Row("the file", problem="import reads only JSON and JSON Lines, such as `export -o runs.jsonl`")
        return
    by_lines, number = name.removesuffix(".gz").endswith((".jsonl", ".ndjson")), 0
    try:
        source = _as_text(gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file)
        for line in _lines(source):
            number += 1
            if number == 1 and "\0" in line[:100]:
                yield Row("the file", problem="it is not JSON text. If it is gzip, name it .gz")
                return
            if len(line) > MAX_ROW_CHARS:
                yield Row(f"line {number}", problem=_TOO_LARGE)
                while line and not line.endswith("\n"):
                    line = source.readline(1 << 20)
            elif not (line := line.removeprefix("\ufeff")).strip():  # files that were joined have several
                continue
            elif rows := _parsed(line, f"line {number}"):
                yield from rows
            elif by_lines and not (number == 1 and line.strip() in ("[", "{")):
                yield Row(f"line {number}", problem=_fault(line.rstrip(), None))
            else:
                yield from _document(line + source.read(MAX_ROW_CHARS), number)
                return
            by_lines = True
    except (OSError, EOFError, zlib.error) as error:
        yield Row(f"line {number + 1}", problem=f"the file cannot be read from here on: {error}")


def _lines(source: TextIOWrapper) -> Iterator[str]:
    while line := source.readline(MAX_ROW_CHARS + 1):
        yield from [line] if len(line) > MAX_ROW_CHARS else _CR_BETWEEN_ROWS.split(line)


def _as_text(file: Any) -> TextIOWrapper:
    """Windows PowerShell's `>` writes UTF-16."""
    buffered = file if hasattr(file, "peek") else BufferedReader(file)
    encoding = json.detect_encoding(buffered.peek(4)[:4])
    # Bad UTF-8 is another encoding, to be refused. Bad UTF-16 is half a character, as tools leave them.
    errors = "surrogateescape" if "utf-8" in encoding else "replace"
    return TextIOWrapper(buffered, encoding, errors, newline="\n")


def _parsed(text: str, place: str) -> Iterator[Row] | None:
    """None for what is not JSON."""
    try:
        value = load(text.encode())
    except UnicodeEncodeError as error:
        byte = ord(text[error.start]) & 0xFF
        problem = f"it is not UTF-8 (byte {byte:#x} at character {error.start + 1:,}). Save it as UTF-8"
        return None if load(text.encode(errors="replace")) is None else iter([Row(place, problem=problem)])
    return None if value is None else _rows_in(value, place)


def _document(text: str, first_line: int) -> Iterable[Row]:
    if len(text) > MAX_ROW_CHARS:
        return [Row("the file", problem=f"{_TOO_LARGE}. Write it as JSON Lines, one run on each line")]
    return _parsed(text, "the file") or [
        Row("the file", problem=f"{_fault(text, first_line)}. If it is JSON Lines, name it .jsonl")
    ]


def _rows_in(value: Any, place: str) -> Iterator[Row]:
    match value:
        case [{"role": _}, *_]:
            yield Row(place, {"messages": value})
        case list() if ", item" not in place:
            for number, item in enumerate(value, 1):
                yield from _rows_in(item, f"{place}, item {number}")
        case _:
            yield Row(place, value)


def _fault(text: str, first_line: int | None) -> str:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {first_line + error.lineno - 1}, " if first_line else ""
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"it is not JSON ({line}column {error.colno}: {cause})"
    except (RecursionError, ValueError):
        return "it is nested too deeply, or holds a number that is too long"
    return "it is null, or nested too deeply"
