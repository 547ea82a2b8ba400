"""How a call or a result differs from the one that it repeats."""

import re
from dataclasses import dataclass, field
from difflib import unified_diff
from itertools import groupby, islice, pairwise
from typing import Literal

Change = Literal["same", "removed", "added", "gap"]

# difflib's time grows faster than its input, so it sees only this much, from the first line that differs.
_MOST_LINES = 200
_LINE_CHARS = 400
_CONTEXT = 2
_WORD = re.compile(r"\w+")
_CHANGES: dict[str, Change] = {" ": "same", "-": "removed", "+": "added"}


@dataclass(kw_only=True)
class DiffLine:
    change: Change
    text: str
    words: list[tuple[int, int]] = field(default_factory=list)
    """Start and end of each word that differs, when a line kept its shape: a time, an id, a count."""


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
    _mark_words(lines)
    if old[end:] != new[end:]:
        lines.append(DiffLine(change="gap", text="Later lines were not compared."))
    return lines


def _mark_words(lines: list[DiffLine]) -> None:
    blocks = [list(block) for _, block in groupby(lines, lambda line: line.change)]
    for removed, added in pairwise(blocks):
        if (removed[0].change, added[0].change) != ("removed", "added"):
            continue
        for old, new in zip(removed, added, strict=False):
            if _WORD.sub("w", old.text) == _WORD.sub("w", new.text):
                pairs = zip(_WORD.finditer(old.text), _WORD.finditer(new.text), strict=True)
                changed = [(was.span(), now.span()) for was, now in pairs if was[0] != now[0]]
                old.words, new.words = [was for was, _ in changed], [now for _, now in changed]


def _lines(text: str) -> list[str]:
    """JSON comes as one long line, which is compared in pieces."""
    lines = text.split("\n")
    return [line[at : at + _LINE_CHARS] for line in lines for at in range(0, len(line) or 1, _LINE_CHARS)]
