"""Token counts before a provider has given them, with no tokenizer.

Tokenizers differ, but they all break text at the same kinds of place: at punctuation, between letters and
digits, in runs of letters that make no word. So each byte is scored by its kind and the kind before it.
`benchmarks/estimate.py` measures the error.
"""

from binascii import a2b_hex
from collections.abc import Iterable, Mapping
from math import ceil
from string import ascii_lowercase, ascii_uppercase, digits, punctuation
from zlib import adler32

from loop_guard.calls import Media, Message, Request

# A later kind takes a byte from an earlier one. The last four are the parts of a UTF-8 sequence.
_KINDS = {
    "control": bytes(range(128)),
    "mark": punctuation.encode(),
    "consonant": ascii_lowercase.encode(),
    "vowel": b"aeiouy",
    "rare": b"jkqvwxz",
    "capital": ascii_uppercase.encode(),
    "digit": digits.encode(),
    "space": b" ",
    "break": b"\n\r\t",
    "tail": bytes(range(0x80, 0xC0)),
    "two bytes": bytes(range(0xC0, 0xE0)),
    "three bytes": bytes(range(0xE0, 0xF0)),
    "four bytes": bytes(range(0xF0, 0x100)),
}
_KIND_OF = b"".join(
    b"%x" % max(n for n, members in enumerate(_KINDS.values()) if b in members) for b in range(256)
)
"""As a hex digit, so that reading two as a byte gives a place in the scores."""
_CONSONANTS = ("consonant", "rare")
_SMALL = (*_CONSONANTS, "vowel")
_LETTERS = (*_SMALL, "capital")

# Hundredths of a token for a byte of one of these kinds, after one of those (None is any). Rows add up.
# The first figure is fitted to OpenAI's o200k; the second to the highest of o200k, cl100k and Mistral's
# Tekken, which spends a token on every digit.
_RULES: tuple[tuple[Iterable[str], Iterable[str] | None, int, int], ...] = (
    (_SMALL, None, 9, 0),
    (["rare"], None, 110, 104),
    (_CONSONANTS, _CONSONANTS, 16, 44),
    (["capital"], None, 49, 52),
    (["capital"], _SMALL, 0, 28),
    (["digit"], None, 35, 103),
    (["digit"], _LETTERS, 68, 50),
    (_LETTERS, ["digit"], 68, 50),
    (["digit"], ["space"], 156, 73),
    (["mark"], None, 22, 37),
    (["mark"], _KINDS.keys() - {"mark"}, 71, 42),
    (["space"], _KINDS.keys() - {"space"}, 11, 46),
    (["break"], None, 110, 117),
    (["control"], None, 70, 100),
    (["two bytes"], None, 25, 60),
    (["three bytes"], None, 65, 120),
    (["four bytes"], None, 180, 250),
    (["tail"], ["four bytes"], 0, 110),
)


def _scores(column: int) -> bytes:
    """By 16 times the kind before, plus the byte's own kind."""
    scores = bytearray(256)
    for high, before in enumerate(_KINDS):
        for low, kind in enumerate(_KINDS):
            rows = (row for kinds, after, *row in _RULES if kind in kinds and before in (after or _KINDS))
            scores[high << 4 | low] = sum(row[column] for row in rows)
    return bytes(scores)


_LIKELY, _HIGH = _scores(0), _scores(1)
_WINDOW = 256
"""Adler-32 is the fastest sum of bytes at hand, and is exact for this many."""
_LIKELY_WINDOWS = 2
_HIGH_WINDOWS = 8
_HIGH_SHARE = 16
"""Of a text with more than `_HIGH_WINDOWS` windows, at least one in this many is read."""

_MARGIN = 1.15
_LEAST_PER_BYTE = 0.26
_DENSE_MODEL = "claude"
_DENSE_FACTOR = 1.3
"""Its tokenizers are not public, and the newer ones make more tokens of a text than any that is."""

_MESSAGE_FRAME = 8
_CALL_FRAME = 32
_FILE_FRAME = 300
"""A provider names a file, and says how to cite it."""
_REQUEST_FRAME = 100
"""Chat templates add a date or a default system prompt."""
_TOOLS_FRAME = 600
"""The provider's own instructions on how to call tools."""

_IMAGE_TOKENS = 5000
"""Providers scale an image down, so its size in bytes says nothing."""
_DEAR_IMAGE_MODEL = "gpt-4o-mini"
_DEAR_IMAGE_TOKENS = 50_000
"""It bills an image at gpt-4o's price or more, by counting 33 times the tokens."""

_MEDIA: Mapping[str, tuple[int, int, int]] = {
    # Tokens when sent by reference; when inline, the least, and the bytes that make a token.
    "audio": (4000, 300, 100),
    "video": (20_000, 1000, 100),
    "file": (25_000, 4000, 20),
}


def _tokens(data: bytes, scores: bytes, windows: int) -> float:
    """From that many windows, spread evenly, or from all of a text that is no longer."""
    size = len(data)
    if size > windows * _WINDOW:
        starts = range((size // windows - _WINDOW) // 2, size - _WINDOW + 1, size // windows)
        data = b"".join([data[start : start + _WINDOW] for start in starts])
    kinds = data.translate(_KIND_OF)
    pairs = b"0%b%b" % (kinds, kinds[:-1]) if len(kinds) % 2 else b"%b0%b" % (kinds, kinds[:-1])
    scored = a2b_hex(pairs).translate(scores) if kinds else b""
    total = 0
    for start in range(0, len(scored), _WINDOW):
        total += adler32(scored[start : start + _WINDOW], 0) & 0xFFFF
    return total * size / len(scored) / 100 if scored else 0


def text_tokens(text: str) -> int:
    """The best guess."""
    return ceil(_tokens(text.encode(errors="replace"), _LIKELY, _LIKELY_WINDOWS))


def _high(data: bytes, model: str, least_windows: int = _HIGH_WINDOWS) -> int:
    windows = max(least_windows, len(data) // (_WINDOW * _HIGH_SHARE))
    tokens = max(_tokens(data, _HIGH, windows) * _MARGIN, len(data) * _LEAST_PER_BYTE)
    return ceil(tokens * _DENSE_FACTOR if _DENSE_MODEL in model else tokens)


def _media_tokens(media: Media, model: str) -> int:
    if media.kind == "image":
        return _DEAR_IMAGE_TOKENS if _DEAR_IMAGE_MODEL in model else _IMAGE_TOKENS
    if sample := media.text_sample:
        decoded_bytes = media.size_bytes * 3 // 4
        return _FILE_FRAME + _high(sample, model, least_windows=len(sample)) * decoded_bytes // len(sample)
    by_reference, least, bytes_per_token = _MEDIA[media.kind]
    return least + media.size_bytes // bytes_per_token if media.size_bytes else by_reference


def _content(message: Message) -> bytes:
    texts = [message.text]
    for call in message.calls:
        texts += call.name, call.arguments
    for result in message.results:
        texts.append(result.text)
    return "".join(texts).encode(errors="replace")


def message_tokens(message: Message, model: str = "") -> int:
    """On the safe side."""
    frames = _MESSAGE_FRAME + _CALL_FRAME * (len(message.calls) + len(message.results))
    media = sum(_media_tokens(item, model) for item in message.media) if message.media else 0
    return frames + media + _high(_content(message), model)


def request_tokens(request: Request, messages: Iterable[Message]) -> int:
    """On the safe side. `messages` are the request's items, as read."""
    model, tools = request.model, request.reader.tools_in_prompt(request.tools, request.body)
    tokens = _high(bytes(request.system), model) + _high(bytes(tools), model)
    if request.kind != "embed":
        tokens += _REQUEST_FRAME + (_TOOLS_FRAME if request.tools else 0)
    # What no message holds is counted by its size: a reply's schema, thinking, provider-side tools' results.
    unread_bytes = len(request.body) - len(request.system) - len(request.tools) - sum(map(len, request.items))
    sizes = map(len, request.items)
    for message in messages:
        tokens += message_tokens(message, model)
        size = next(sizes, 0)
        if message.role not in ("system", "user", "tool"):
            unread_bytes += max(0, size - len(_content(message)) - sum(m.size_bytes for m in message.media))
    return tokens + max(0, unread_bytes) // 4
