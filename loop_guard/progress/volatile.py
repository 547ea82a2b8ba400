"""Sets aside the parts of a result that change although nothing happened: times, durations, ids.

The patterns run on a folded copy, in lower case and with every digit a 0, which keeps its offsets.
Each is tried only where one of its openings stands, since finding those is several times faster than
a search by `re`. Some read only the edges, where wrappers put their timings and errors their ids.
Every repeat is bounded or consumes what it reads, so the time is linear.
"""

import re
import string

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

EDGE_BYTES = 200
PIECE_BYTES = 65_536
"""Openings are listed a piece at a time, since a hex dump has one every few bytes."""

_FOLD = bytes.maketrans(
    (string.ascii_uppercase + string.digits).encode(), string.ascii_lowercase.encode() + b"0" * 10
)
_HEX_AS_DIGITS = bytes.maketrans(b"abcdef", b"000000")


class _Part:
    """A pattern, and the literals that its matches start with, as they read after `blur`."""

    def __init__(self, openings: list[bytes], pattern: bytes, blur: bytes | None = None) -> None:
        self._find = BytesAhoCorasick(
            [opening.translate(blur) for opening in openings], MatchKind.LeftmostFirst, Implementation.DFA
        ).find_matches_as_indexes
        self._match = re.compile(pattern, re.VERBOSE).match
        self._blur = blur
        self._piece_bytes = PIECE_BYTES + max(map(len, openings))

    def within(self, folded: bytes, start: int, end: int) -> list[tuple[int, int]]:
        spans, position = [], start
        for offset in range(start, end, PIECE_BYTES):
            piece = folded[offset : min(end, offset + self._piece_bytes)]
            for _, at, _ in self._find(piece.translate(self._blur) if self._blur else piece):
                if offset + at >= position and (found := self._match(folded, offset + at, end)):
                    spans.append(found.span())
                    position = found.end()
        return spans

    def at_edges(self, folded: bytes) -> list[tuple[int, int]]:
        # Twice the edge, so that a value is read whole when its label is just inside.
        reach, size = 2 * EDGE_BYTES, len(folded)
        if size <= 3 * reach:
            return self.within(folded, 0, size)
        return self.within(folded, 0, reach) + self.within(folded, size - reach, size)


_WORD_START = rb"(?:\b|(?<=\\[nrt]))"
"""In a JSON string, a line's first word follows the letter of an escape."""
_ID_LABELS = [b"request", b"req", b"trace", b"span", b"correlation", b"chunk", b"process", b"thread", b"ray"]

# A time's match starts at a number's last digit, and `steady` takes the digits before it.
_TIMES_AND_LABELLED_IDS = _Part(
    [b"0-00-", b"0:00:", b"0s", b"0m", b"0 s", b"0 m", b"0\xc2", b"0\\u", b"0x"]
    + [b"id%c" % separator for separator in b"\\\"':= "],
    rb"""0(?:
          -00-00[t\ ]00:00(?::00(?:[.,]0+)?)?         # 2027-01-02T16:21:10.5
        | :00:00(?!:00)(?<!:00:00:00)(?:[.,]0+)?      # 16:21:10, but no MAC address
        | s(?:ec(?:ond)?s?)?\b                        # 0.42s
        | m(?:s|\ ?0{1,2}(?:\.0+)?s)\b                # 80ms, 1m3s
        | \ (?:m?s|(?:milli)?sec(?:ond)?s?)\b         # 1.5 seconds
        | (?:\xc2\xb5|\\u00b0)s                       # microseconds, also as JSON escapes them
        | x(?<=at\ 0x)[0a-f]+                         # <Order object at 0x7f3a>
    ) | id(?:(?<=\bpid)|(?<=\\[nrt]pid)|(?<=\bppid)|%b)[\\"':=\ \#]{1,12}(?:[\w-]*0[\w-]*|[\w-]{6,})
    """
    % b"|".join(rb"(?<=%bid)|(?<=%b[ _-]id)" % (label, label) for label in _ID_LABELS),
)

TIMING_WORDS = frozenset(b"time timestamp ts elapsed duration took latency uptime ms seconds".split())
_LABELLED_TIMES = _Part(
    b"time ts elapsed duration took latency _ms _seconds".split(),
    rb"""(?:time(?:stamp)?|%bts|elapsed|duration|took|latency|_ms|_seconds)
    (?:_?m?s)?[\\"':=\ ]{1,12}0[0.e-]*"""
    % _WORD_START,
)

# In a good result an id can be the news, as in a page of commits. In an error it is a serial number.
_ERROR_IDS = _Part(
    b"00000000 00:00 req tmp process worker attempt retry [".split(),
    rb"""%b(?:
          [0a-f]{8}(?:-[0a-f]{4}){3}-[0a-f]{12}
        | (?=[a-f]{0,32}0)(?=0{0,32}[a-f])[0a-f]{8,}\b
        | 0{10}(?:000)?(?:\.0+)?\b                      # seconds or milliseconds since 1970
        | 00:00\b
        | req[_-][\w-]+
        | tmp\w{6,}
        | (?:process|worker|attempt|retry)[\\"':=\ \#]{1,4}0+
    ) | (?<=[a-z])\[0{3,7}\](?=:)                       # sshd[4021]:
    """
    % _WORD_START,
    blur=_HEX_AS_DIGITS,
)

_OWN_TIMES = 2
"""A call's own timing comes before or after its answer, so this many times at each end are taken for it."""
_STATISTIC = re.compile(rb"\b(?:mean|median|average|avg|p00)(?![a-z])")
_LABEL_BYTES = 20


def steady(text: bytes, *, timed: bool, troubled: bool) -> tuple[bytes, bytes]:
    """The text without its volatile parts, and without only those that cannot be what was asked for.

    Free slots and measurements are times too. `timed` says that the edges hold one of `TIMING_WORDS`.
    """
    folded = text.translate(_FOLD)
    spans = _TIMES_AND_LABELLED_IDS.within(folded, 0, len(folded))
    if timed:
        spans += _LABELLED_TIMES.at_edges(folded)
    if troubled:
        spans += _ERROR_IDS.at_edges(folded)
    if not spans:
        return text, text
    spans = _merged(spans)
    bare = _without(text, spans)
    if troubled:
        return bare, bare
    times = [span for span in spans if not folded.startswith((b"id", b"0x"), span[0])]
    content = set(times[_OWN_TIMES:-_OWN_TIMES])
    for start, end in times[:_OWN_TIMES] + times[-_OWN_TIMES:]:
        if _STATISTIC.search(folded, max(0, start - _LABEL_BYTES), start):
            content.add((start, end))
    return bare, _without(text, [span for span in spans if span not in content]) if content else bare


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """In order, and one for each part: "time: 31 ms" is found both by its label and by its unit."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _without(text: bytes, spans: list[tuple[int, int]]) -> bytes:
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start].rstrip(b"0123456789."))
        position = end
    kept.append(text[position:])
    return b"".join(kept)
