"""Records as JSON that names its fields, for an export and for taking one in again."""

from typing import Any, get_args

import msgspec
from msgspec import Raw, structs

from loop_guard.calls import Message
from loop_guard.records import KEY_BYTES, Content, ModelSpan, Pruned, Record

_FIELDS = {kind.__name__: structs.fields(kind) for kind in get_args(Record)}
_MOST = 10**16
"""Ten million dollars. Sums of a run's totals must fit 64 bits."""
_LATEST_US = 253_370_764_800_000_000
"""The start of the year 9999. Past its end there are no dates to show."""


def to_json(records: list[Record]) -> bytes:
    return msgspec.json.encode(list(map(_named, records)))


def _named(record: Record) -> dict[str, Any]:
    fields = {"type": type(record).__name__} | structs.asdict(record)
    if isinstance(record, Content):
        fields["body"] = Raw(record.body)
    return fields


def from_json(rows: Any) -> list[Record]:
    """Raises ValueError."""
    records = []
    for number, row in enumerate(msgspec.convert(rows, list[dict[str, Any]]), 1):
        try:
            records.append(_record(row))
        except ValueError as error:
            raise ValueError(f"record {number}: {error}") from None
    return records


def _record(row: dict[str, Any]) -> Record:
    kind = str(row.get("type"))
    if kind not in _FIELDS:
        raise ValueError(f"this version of loop-guard knows no type {kind!r:.40}")
    if kind == Content.__name__:
        row["body"] = msgspec.json.encode(msgspec.convert(row.get("body"), Message))
    values = [kind, *(row.get(field.name, field.default) for field in _FIELDS[kind])]
    record: Record = msgspec.convert(values, Record)
    if not (
        0 <= record.at_us < _LATEST_US
        and 0 <= getattr(record, "duration_ms", 0) * 1000 < _LATEST_US - record.at_us
    ):
        raise ValueError("its time is out of range")
    if isinstance(record, ModelSpan) and len(record.prompt_added) % KEY_BYTES:
        raise ValueError("its prompt_added is not a list of keys")
    if isinstance(record, Pruned) and not all(0 <= total < _MOST for total in record.totals.values()):
        raise ValueError("a total is out of range")
    return record
