"""Takes a result out of the JSON, or the Python repr, that only carries it: MCP's blocks, `{"result": "…"}`.

An envelope holds one text and says nothing else but whether that is an error. A record with other
fields stays as it is, since any of them may be the news.
"""

import re

import msgspec

_DEPTH = 3
_OPENINGS = (b"{", b"[", b'"', b"'", b"meta=", b"content=", b"type=", b"TextContent(", b"CallToolResult(")
_PACKING = rb"""(?:
      [\s\[\]{}(),] | (?:TextContent|CallToolResult)\(
    | ["']?(?:
          type["']?\ ?[:=]\ ?["']text["']
        | (?:annotations|_?meta|structured_?[cC]ontent|data|is_?[eE]rror)["']?\ ?[:=]\ ?
          (?:null|None|[fF]alse|\{\})
        | is_?[eE]rror["']?\ ?[:=]\ ?[tT]rue
        | (?:content|text|result|output)["']?\ ?[:=]
    )
){0,80}+"""
_ENVELOPE = re.compile(
    rb"""(%b) (?:\A|(?<=[:=])|(?<=[:=]\ )) ("(?:[^"\\\n]++|\\.)*+" | '(?:[^'\\\n]++|\\.)*+') (%b)"""
    % (_PACKING, _PACKING),
    re.VERBOSE,
)
_decode = msgspec.json.Decoder(str).decode


def unwrapped(text: bytes) -> tuple[bytes, bool]:
    """The text inside, and whether an envelope flags it as an error."""
    if not text.startswith(_OPENINGS):
        return text, False
    flagged = False
    for _ in range(_DEPTH):
        if not (found := _ENVELOPE.fullmatch(text)):
            break
        before, literal, after = found.groups()
        try:
            text = _decode(_as_json(literal)).encode()
        except msgspec.DecodeError:
            break
        flagged |= b"true" in (before + after).lower()
    return text, flagged


def _as_json(literal: bytes) -> bytes:
    """Python has two escapes that JSON lacks, and leaves double quotes bare between single ones."""
    if literal.startswith(b'"') and b"\\x" not in literal:
        return literal
    inside = literal[1:-1].replace(b"\\\\", b"\\u005c").replace(b"\\x", b"\\u00").replace(b"\\'", b"'")
    return b'"%b"' % inside.replace(b'\\"', b'"').replace(b'"', b'\\"')
