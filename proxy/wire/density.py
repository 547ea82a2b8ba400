"""Counts a JSON text's values without decoding it. Decoded, `[0,0,...]` takes fifty times its size."""

from loop_guard.calls import Item

MAX_VALUES = 2_000_000
SMALL_BYTES = 2 * MAX_VALUES
"""A text of this size has no room for more."""
_SLICE_BYTES = 1 << 18


def has_too_many_values(data: Item) -> bool:
    """Each value but the outermost follows a comma or an opening bracket that is in no string."""
    if len(data) <= SMALL_BYTES:
        return False
    view, values, in_string, open_escape = memoryview(data), 0, 0, b""
    for at in range(0, len(view), _SLICE_BYTES):
        text = (open_escape + view[at : at + _SLICE_BYTES]).replace(b"\\\\", b"").replace(b'\\"', b"")
        open_escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.split(b'"')
        values += sum(map(b"".join(pieces[in_string::2]).count, b",[{"))
        in_string = (in_string + len(pieces) - 1) % 2
        if values > MAX_VALUES:
            return True
    return False
