"""What servers write to Redis. Like records, these are encoded by position: add a field only at the end."""

from collections.abc import Sequence

from msgspec import Raw, Struct, msgpack
from xxhash import xxh3_128_intdigest

from collector.repair import repaired
from loop_guard.config.schema import Config
from loop_guard.records import Audit, Event, ModelSpan, Record

NAMED_BITS = 1 << 24
LATE = b"L"
"""Flags a commit that came after its will was carried out."""

encode = msgpack.Encoder().encode
decode_records = msgpack.Decoder(list[Record]).decode


class Visit(Struct, array_like=True, gc=False):
    """A call that has been placed and has not ended: what it weighs on its run."""

    span_id: str
    agent: int
    tip: tuple[int, int] | None
    """The agent and the step that it goes on from."""
    admitted_us: int = 0
    """Zero while it waits."""
    held_nusd: int = 0
    held_tokens: int = 0


class Memory(Struct, array_like=True, gc=False):
    """What the engine keeps of a step beside its span."""

    credential: int
    """A 63-bit hash."""
    task_links: list[int]
    reply: bytes
    """As `capture` lets it be kept, so it can be empty."""


class Entry(Struct, array_like=True):
    """One commit, in its run's log."""

    author: str
    """The replica that has applied it already."""
    records: Raw
    visit: Visit | None = None
    left: str = ""
    """The span id of a visit that is over."""
    retry: tuple[int, int] | None = None
    """An agent, and the link of the request that it may send again."""
    memory: Memory | None = None


class Will(Struct, array_like=True):
    """A visit or a held reply, for the others to close if its server dies."""

    trace_id: str
    project: str
    ref: str
    records: Raw
    """The `CallStarted` or the `wait`, if there is one."""


class Settings(Struct):
    """From the hub."""

    config: Config
    halts: list[Event]
    keys: bytes
    """Their hashes."""


def encode_records(records: Sequence[Record]) -> Raw:
    try:
        return Raw(encode(records))
    except (UnicodeEncodeError, OverflowError):
        return Raw(encode(repaired(records)))


def as_late(records: list[Record]) -> list[Record]:
    """What is left of a late commit.

    A step counts, and its usage is in the crashed span that came first. A held reply stays denied.
    """
    for span in records:
        if type(span) is ModelSpan:
            for name in span.__struct_fields__:
                if name.endswith(("_tokens", "_nusd")):
                    setattr(span, name, 0)
            span.usage_estimated = True
    return [record for record in records if not _decides(record)]


def _decides(record: Record) -> bool:
    return bool(record.ref) if type(record) is Event else type(record) is Audit and record.action == "approve"


def named_bits(trace_id: str) -> list[int]:
    digest = xxh3_128_intdigest(trace_id.encode())
    return [(digest >> shift) % NAMED_BITS for shift in (0, 32, 64)]
