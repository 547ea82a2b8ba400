"""A tool call and its result as three hashes and a few flags."""

import re
import string
import struct
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest as digest

from loop_guard.progress.envelopes import unwrapped
from loop_guard.progress.signs import SHORT_BYTES, Signs, waits
from loop_guard.progress.volatile import steady

VERSION = 1
LAYOUT = struct.Struct("<BBQQQ")
"""Version, flags, then hashes of: the call as it was made; the call without its notes, with the
result; the answer, which is the result alone: an error without what it quotes of the call, any other
with the times that may be its content."""

TROUBLED, WAITING, RECEIPT, ABSENT = 1, 2, 4, 8
"""A receipt is a result such as "ok" or nothing, which many different calls rightly share.
Absent is an error that says "not found", which can be the right answer to a lookup."""

_RECEIPT_CHARS = 120
_ESCAPE_BYTES = len(r"\u00e9")
_ERROR_BYTES = 1000

_NOTE = re.compile(
    r"(?:\w*_)?(thought|thinking|reason|reasoning|rationale|explanation|justification|purpose|why"
    r"|intent|note|description|comment|summary)(?:(?<=thought)s|(?<=note)s)?"
)
_OFTEN_PAYLOAD = frozenset(["description", "comment", "summary"])
_KEEPING_WORDS = frozenset(
    ["save", "saved", "add", "added", "append", "appended", "update", "updated", "stored", "noted"]
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LEADING_COMMENTS = re.compile(r"(?:# [^\n]*\n+)+(?=.)")
_TOKENS = bytes(b if b > 127 or chr(b) in string.ascii_letters + string.digits else 32 for b in range(256))
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.Encoder(order="sorted").encode


def mark(name: str, arguments: str, result: str, is_error: bool, media: str = "") -> tuple[bytes, bool]:
    """`ToolSpan.mark` and `ToolSpan.failed`. `media` is the digests of images that came with the result."""
    text, flagged = unwrapped(result.encode())
    signs = Signs(text, arguments, is_error or flagged)
    text, with_times = steady(text, timed=signs.timed, troubled=signs.troubled)
    receipt = not signs.troubled and (signs.done or _is_brief(text))
    exact, plain = _spellings(name, arguments, text if receipt else None, signs.done)
    prefix = name.encode() + b" "
    call = prefix + plain
    seed = digest(media.encode())
    whole = answer = digest(text, seed)
    flags = WAITING if signs.pending or waits(call) else 0
    if signs.troubled:
        flags |= TROUBLED | ABSENT if signs.absent else TROUBLED
        if len(text) <= _ERROR_BYTES:
            answer = digest(_without_quotes(text, call), seed)
    elif receipt:
        flags |= RECEIPT
    elif with_times is not text:
        answer = digest(with_times, seed)
    return LAYOUT.pack(VERSION, flags, digest(prefix + exact), digest(call, whole), answer), signs.failed


def _is_brief(text: bytes) -> bool:
    """In characters, so that a receipt has as much room in any script, escaped or not."""
    if len(text) > _RECEIPT_CHARS * _ESCAPE_BYTES:
        return False
    return len(text.decode(errors="ignore")) - text.count(b"\\u") * (_ESCAPE_BYTES - 1) <= _RECEIPT_CHARS


def _spellings(name: str, arguments: str, receipt: bytes | None, done: bool) -> tuple[bytes, bytes]:
    """The arguments in one spelling: whole, and without the notes that a model writes to itself."""
    try:
        fields = _decode(arguments)
        exact = _encode(fields)
    except (msgspec.DecodeError, RecursionError):
        return arguments.encode(), _uncommented(arguments).encode()
    kept = dict(fields)
    for key, value in fields.items():
        note = isinstance(value, str) and _NOTE.fullmatch(key)
        # Beside a command, a note only describes it, whatever the command prints.
        if note and (receipt is None or "command" in fields or not _is_payload(note[1], name, receipt, done)):
            del kept[key]
    if isinstance(command := kept.get("command"), str):
        kept["command"] = _uncommented(command)
    # A tool that takes nothing but a note, such as `think`, is there for the note.
    return exact, _encode(kept) if kept and kept != fields else exact


def _is_payload(kind: str, name: str, receipt: bytes, done: bool) -> bool:
    """Whether an argument named like a note is what the tool was called to keep."""
    if done and kind in _OFTEN_PAYLOAD:
        return True
    named = {word.lower() for word in _WORD.findall(name)}
    if kind == "note":
        said = {word.lower() for word in _WORD.findall(receipt.decode(errors="ignore"))}
        # `add_to_cart` answered "Out of stock" kept nothing.
        if not _KEEPING_WORDS.isdisjoint(said | named if done else said):
            return True
    return kind in named


def _uncommented(command: str) -> str:
    found = _LEADING_COMMENTS.match(command)
    return command[found.end() :] if found else command


def _without_quotes(error: bytes, call: bytes) -> bytes:
    """So that "no order W17" and "no order W18" are one error."""
    quoted = set(call[:SHORT_BYTES].translate(_TOKENS).split())
    return b" ".join([token for token in error.translate(_TOKENS).split() if token not in quoted])
