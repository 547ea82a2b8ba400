"""The rows of a JSON or JSON Lines file, each with the place by which a person can find it."""

import gzip
import json
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from proxy.wire.jsontext import load

MAX_ROW_BYTES = 256 << 20
"""Of a line, or of a file that is one JSON document."""
_TOO_LARGE = f"it is larger than {MAX_ROW_BYTES >> 20} MiB"


class Row(NamedTuple):
    place: str
    value: Any = None
    problem: str = ""


def read_rows(file: IO[bytes], name: str) -> Iterator[Row]:
    """Nothing is raised: a fault is a row with a `problem`, and what can still be read follows it."""
    name = name.lower()
    source: IO[bytes] | gzip.GzipFile = gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file
    by_lines, number = name.removesuffix(".gz").endswith((".jsonl", ".ndjson")), 0
    try:
        while line := source.readline(MAX_ROW_BYTES + 1):
            number += 1
            if number == 1 and b"\0" in line[:100]:
                yield Row(
                    "the file", problem="it is not UTF-8. Save it as UTF-8, or name it .gz if it is gzip"
                )
                return
            if len(line) > MAX_ROW_BYTES:
                yield Row(f"line {number}", problem=_TOO_LARGE)
                while line and not line.endswith(b"\n"):
                    line = source.readline(1 << 20)
            elif not (line := line.removeprefix(BOM_UTF8)).strip():
                continue
            elif (value := load(line)) is not None:
                yield from _rows_in(value, f"line {number}")
            elif by_lines and not (number == 1 and line.strip() in (b"[", b"{")):
                yield Row(f"line {number}", problem=_fault(line.rstrip(), None))
            else:
                yield from _document(line + source.read(MAX_ROW_BYTES), number)
                return
            by_lines = True
    except (OSError, EOFError, zlib.error) as error:
        yield Row(f"line {number + 1}", problem=f"the file cannot be read from here on: {error}")


def _document(text: bytes, first_line: int) -> Iterator[Row]:
    if len(text) > MAX_ROW_BYTES:
        yield Row("the file", problem=f"{_TOO_LARGE}. Write it as JSON Lines, one run on each line")
    elif (value := load(text)) is None:
        yield Row("the file", problem=f"{_fault(text, first_line)}. If it is JSON Lines, name it .jsonl")
    else:
        yield from _rows_in(value, "the file")


def _rows_in(value: Any, place: str) -> Iterator[Row]:
    match value:
        case [{"role": _}, *_]:
            yield Row(place, {"messages": value})
        case list() if ", item" not in place:
            for number, item in enumerate(value, 1):
                yield from _rows_in(item, f"{place}, item {number}")
        case _:
            yield Row(place, value)


def _fault(text: bytes, first_line: int | None) -> str:
    try:
        json.loads(text.decode(errors="replace"))
    except json.JSONDecodeError as error:
        line = f"line {first_line + error.lineno - 1}, " if first_line else ""
        return f"it is not JSON ({line}column {error.colno}: {error.msg})"
    except (RecursionError, ValueError):
        return "it is nested too deeply, or holds a number that is too long"
    return "it is null, or nested too deeply"
