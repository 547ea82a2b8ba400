from unittest.mock import AsyncMock, Mock

from proxy.keys.masking import MaskedBody

SECRET = b"sk-sk-0123456789s"


async def pieces(chunks):
    content = Mock(readany=AsyncMock(side_effect=[*chunks, b"", b""]))
    return [piece async for piece in MaskedBody(content, SECRET, None).iter_any()]


async def test_the_result_is_the_same_however_the_bytes_are_split():
    text = b"sk-" + SECRET + SECRET + b" and sk-sk-01"
    for size in range(1, len(text) + 1):
        chunks = [text[at : at + size] for at in range(0, len(text), size)]
        assert b"".join(await pieces(chunks)) == b"sk-" + b"*" * 2 * len(SECRET) + b" and sk-sk-01"


async def test_whole_events_are_not_held_back():
    events = [b"data: sk-\n\n", b"data: s\n\n"]
    assert await pieces(events) == events
