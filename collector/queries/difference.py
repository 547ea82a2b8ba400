"""How a call or a result differs from the one that it repeats."""

from dataclasses import dataclass
from difflib import unified_diff
from itertools import islice
from typing import Literal

Change = Literal["same", "removed", "added", "gap"]

# difflib's time grows faster than its input, so it sees only this much, from the first line that differs.
_MOST_LINES = 200
_LINE_CHARS = 400
_CONTEXT = 2
_CHANGES: dict[str, Change] = {" ": "same", "-": "removed", "+": "added"}


@dataclass(kw_only=True)
class DiffLine:
    change: Change
    text: str


def difference(before: str | None, after: str | None) -> list[DiffLine] | None:
    if before is None or after is None:
        return None
    if before == after:
        return []
    old, new = _lines(before), _lines(after)
    differing = (place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    start = max(0, next(differing, min(len(old), len(new))) - _CONTEXT)
    end = start + _MOST_LINES
    lines = [
        DiffLine(change=_CHANGES[line[0]], text=line[1:])
        if line[0] in _CHANGES
        else DiffLine(change="gap", text="")
        for line in islice(unified_diff(old[start:end], new[start:end], n=_CONTEXT), 3, None)
    ]
    if old[end:] != new[end:]:
        lines.append(DiffLine(change="gap", text="Later lines were not compared."))
    return lines


def _lines(text: str) -> list[str]:
    """JSON comes as one long line, which is compared in pieces."""
    lines = text.split("\n")
    return [line[at : at + _LINE_CHARS] for line in lines for at in range(0, len(line) or 1, _LINE_CHARS)]
