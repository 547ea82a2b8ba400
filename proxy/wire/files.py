"""Tells an inline text file from a binary one. Its bytes decide, since clients often give no type."""

from binascii import a2b_base64
from codecs import BOM_UTF16_BE, BOM_UTF16_LE

_WINDOWS = 32
_WINDOW_CHARS = 512
_HEADER_CHARS = 256
_PRINTABLE = b"\t\n\f\r\x1b" + bytes(range(32, 256))
_MOST_CONTROL_SHARE = 0.02
"""Of compressed data, a tenth is control characters."""


def text_sample(data: str) -> bytes:
    """From all over a file in base64 or a data URL. Empty when it is not text."""
    start = data.find(",", 0, _HEADER_CHARS) + 1
    head = _decoded("".join(data[start : start + 2 * _WINDOW_CHARS].split())[:_WINDOW_CHARS])
    if not _is_text(head):
        return b""
    data = data[start:].replace("\n", "").replace("\r", "")
    stride = max(_WINDOW_CHARS, len(data) // _WINDOWS // 4 * 4)
    return b"".join([_decoded(data[at : at + _WINDOW_CHARS]) for at in range(0, len(data), stride)])


def _decoded(window: str) -> bytes:
    try:
        return a2b_base64(window + "==")
    except ValueError:
        return b""


def _is_text(head: bytes) -> bool:
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        return True
    controls = len(head.translate(None, _PRINTABLE))
    return controls < len(head) * _MOST_CONTROL_SHARE and not head.lstrip().startswith(b"%PDF")
