"""Sets aside the parts of a result that change although nothing happened: times, durations, ids.

The patterns run on a folded copy, in lower case and with every digit a 0, which keeps its offsets.
Those that read the whole text start with a literal, which `re` skips to several times faster than
to a class. The others read only the edges, where wrappers put their timings and errors their ids.
Every repeat is bounded or consumes what it reads, so the time is linear.
"""

import re
import string
from collections.abc import Iterator

EDGE_BYTES = 200

_FOLD = bytes.maketrans(
    (string.ascii_uppercase + string.digits).encode(), string.ascii_lowercase.encode() + b"0" * 10
)

# A match starts at a number's last digit, and `steady` takes the digits before it. Each branch
# starts with a literal too, which makes a digit that leads nowhere cheap.
_TIMES = re.compile(
    rb"""0(?:
          -00-00[t\ ]00:00(?::00(?:[.,]0+)?)?         # 2027-01-02T16:21:10.5
        | :00:00(?!:00)(?<!:00:00:00)(?:[.,]0+)?      # 16:21:10, but no MAC address
        | s(?:ec(?:ond)?s?)?\b                        # 0.42s
        | m(?:s|\ ?0{1,2}(?:\.0+)?s)\b                # 80ms, 1m3s
        | \ (?:m?s|(?:milli)?sec(?:ond)?s?)\b         # 1.5 seconds
        | \xc2\xb5s
        | x(?<=at\ 0x)[0a-f]+                         # <Order object at 0x7f3a>
    )""",
    re.VERBOSE,
)

_ID_LABELS = [b"request", b"req", b"trace", b"span", b"correlation", b"chunk", b"process", b"thread", b"ray"]
_LABELLED_IDS = re.compile(
    rb"id(?=[\\\"':= ])(?:(?<=\bpid)|(?<=\bppid)|%b)[\\\"':= #]{1,6}(?:[\w-]*0[\w-]*|[\w-]{6,})"
    % b"|".join(rb"(?<=%bid)|(?<=%b[ _-]id)" % (label, label) for label in _ID_LABELS)
)

TIMING_WORDS = frozenset(b"time timestamp ts elapsed duration took latency uptime ms seconds".split())
_LABELLED_TIMES = re.compile(
    rb"(?:time(?:stamp)?|\bts|elapsed|duration|took|latency|_ms|_seconds)(?:_?m?s)?[\\\"':= ]{1,6}0[0.e-]*"
)

# In a good result an id can be the news, as in a page of commits. In an error it is a serial number.
_ERROR_IDS = re.compile(
    rb"""\b(?:
          [0a-f]{8}(?:-[0a-f]{4}){3}-[0a-f]{12}
        | (?=[a-f]{0,32}0)(?=0{0,32}[a-f])[0a-f]{8,}\b
        | 0{10}(?:000)?(?:\.0+)?\b                      # seconds or milliseconds since 1970
        | 00:00\b
        | req[_-][\w-]+
        | tmp\w{6,}
        | (?:process|worker|attempt|retry)[\\"':=\ \#]{1,4}0+
    ) | (?<=[a-z])\[0{3,7}\](?=:)                       # sshd[4021]:
    """,
    re.VERBOSE,
)


def fold(text: bytes) -> bytes:
    return text.translate(_FOLD)


def steady(text: bytes, *, timed: bool, troubled: bool) -> bytes:
    """The text without its volatile parts. `timed` says that its edges hold one of `TIMING_WORDS`."""
    folded = fold(text)
    spans = [found.span() for found in _TIMES.finditer(folded)]
    spans += [found.span() for found in _LABELLED_IDS.finditer(folded)]
    if timed:
        spans += _at_edges(_LABELLED_TIMES, folded)
    if troubled:
        spans += _at_edges(_ERROR_IDS, folded)
    if not spans:
        return text
    kept, position = [], 0
    for start, end in sorted(spans):
        kept.append(text[position:start].rstrip(b"0123456789."))
        position = max(position, end)
    kept.append(text[position:])
    return b"".join(kept)


def _at_edges(pattern: re.Pattern[bytes], folded: bytes) -> Iterator[tuple[int, int]]:
    # Twice the edge, so that a value is read whole when its label is just inside.
    reach = 2 * EDGE_BYTES
    windows = (
        [(0, reach), (len(folded) - reach, len(folded))] if len(folded) > 3 * reach else [(0, len(folded))]
    )
    return (found.span() for start, end in windows for found in pattern.finditer(folded, start, end))
