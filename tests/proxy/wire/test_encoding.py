import gzip
import tracemalloc
import zlib

import brotli
import pytest

from proxy.wire.base import UnreadableError
from proxy.wire.encoding import Decoder, TooLargeError, decode, zstd

BODY = b"".join(b"line %d\n" % n for n in range(20_000))
PACKERS = [
    ("gzip", lambda data: gzip.compress(data, 1)),
    ("GZIP", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:], 1)),
    ("deflate", lambda data: zlib.compress(data, 1)),
    ("deflate", lambda data: zlib.compress(data, 1, wbits=-15)),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", lambda data: zstd.compress(data[:9]) + zstd.compress(data[9:])),
    ("zstd, gzip", lambda data: gzip.compress(zstd.compress(data))),
]


@pytest.mark.parametrize(("coding", "pack"), [*PACKERS, ("", bytes), ("identity", bytes)])
def test_the_limit_is_exact_whole_or_in_pieces(coding, pack):
    packed, decoder = pack(BODY), Decoder(coding, len(BODY))
    assert decode(packed, coding, len(BODY)) == BODY
    assert b"".join(decoder.feed(packed[at : at + 37]) for at in range(0, len(packed), 37)) == BODY
    assert decoder.feed(b"") == b""
    with pytest.raises(TooLargeError):
        decode(packed, coding, len(BODY) - 1)


@pytest.mark.parametrize(("coding", "pack"), PACKERS)
def test_decoding_stops_at_the_limit(coding, pack):
    packed = pack(bytes(8_000_000))
    tracemalloc.start()
    with pytest.raises(TooLargeError, match="100,000 bytes"):
        decode(packed, coding, 100_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1_000_000


@pytest.mark.parametrize(("coding", "pack"), PACKERS)
def test_damaged_data_is_unreadable(coding, pack):
    for body in pack(BODY)[:-20], b"\xff" * 50, pack(BODY) + b"\xff" * 50:
        with pytest.raises(UnreadableError):
            decode(body, coding, 10**6)


@pytest.mark.parametrize("coding", ["compress", "gzip, gzip, gzip, gzip"])
def test_an_unknown_coding_is_unreadable(coding):
    with pytest.raises(UnreadableError, match="content encoding"):
        Decoder(coding, 100)
