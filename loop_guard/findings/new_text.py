"""Tells how much of a changed prompt was never sent before, and so could be in no cache.

Of each opening text a sample of hashed passages is kept. Passages start at punctuation, so that they are
found again wherever they have moved, and are several clauses long, so that few are found by chance.
"""

from array import array
from bisect import bisect_right
from itertools import accumulate

from msgspec import Struct, json

from loop_guard.arrival import Arrival
from loop_guard.findings.prefix_change import OUTSIDE, opening_places, text_at
from loop_guard.records import ModelSpan

MOST_SAMPLES = 128
LEAST_SPACING_BYTES = 128
PASSAGE_CLAUSES = 6
MOST_CLAUSES = 50_000
_BREAKS = bytes.maketrans(b".,\x80", b"\n\n\n")
"""The last is a byte of the full stop and the comma of Chinese and Japanese."""


class Sample(Struct):
    size_bytes: int
    """Of the text as it stood in the request."""
    passages: "array[int]"


Samples = dict[int, Sample]
"""By place."""


class Part(Struct, gc=False):
    size_bytes: int
    new_bytes: int


def take_samples(arrival: Arrival) -> Samples:
    return {place: _sample(arrival, place) for place in opening_places(arrival)}


def parts_of(arrival: Arrival, before: ModelSpan, samples: Samples) -> tuple[Part, list[Part]]:
    """What stands outside the history, and each entry before the echo of the last reply."""
    known = set(arrival.agent.keys)
    tools, system = (
        _tools(arrival, before),
        _part(arrival, OUTSIDE, arrival.system_key == before.system_key, samples),
    )
    entries = [
        _part(arrival, place, key in known, samples)
        for place, key in enumerate(arrival.history.keys[: arrival.echo.start])
    ]
    return Part(tools.size_bytes + system.size_bytes, tools.new_bytes + system.new_bytes), entries


def _size(arrival: Arrival, place: int) -> int:
    return len(arrival.request.system if place == OUTSIDE else arrival.request.items[place])


def _clauses(arrival: Arrival, place: int) -> list[bytes]:
    return text_at(arrival, place).encode().translate(_BREAKS).split(b"\n", MOST_CLAUSES)


def _passage(clauses: list[bytes], first: int) -> int:
    return hash(tuple(clauses[first : first + PASSAGE_CLAUSES]))


def _sample(arrival: Arrival, place: int) -> Sample:
    clauses = _clauses(arrival, place)
    ends = list(accumulate(map(len, clauses)))
    spacing = max(LEAST_SPACING_BYTES, ends[-1] // MOST_SAMPLES)
    passages = [_passage(clauses, bisect_right(ends, at)) for at in range(spacing // 2, ends[-1], spacing)]
    return Sample(_size(arrival, place), array("q", passages))


def _part(arrival: Arrival, place: int, is_same: bool, samples: Samples) -> Part:
    """A changed text with no sample counts as all new."""
    size, old = _size(arrival, place), samples.get(place)
    if is_same or not (old and old.passages):
        return Part(size, 0 if is_same else size)
    clauses = _clauses(arrival, place)
    passages = {_passage(clauses, first) for first in range(len(clauses))}
    kept = old.size_bytes * sum(map(passages.__contains__, old.passages)) // len(old.passages)
    return Part(size, max(0, size - kept))


def _tools(arrival: Arrival, before: ModelSpan) -> Part:
    old, new = arrival.agent.toolset, arrival.toolset
    size = len(new.message.text) if new else 0
    if new is None or new.key == before.tools_key:
        return Part(size, 0)
    changed = [spec for name, spec in new.specs.items() if old is None or old.specs.get(name) != spec]
    return Part(size, min(size, sum(len(json.encode(spec)) for spec in changed)))
