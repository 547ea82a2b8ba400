"""A transcript's next copy. The store forgets, so it is the earlier copy with what is new added to it."""

from collections import Counter
from copy import copy
from typing import Any

from msgspec import Raw, json, msgpack

from collector import portable
from collector.summary import RunRow
from loop_guard.capture import metadata_of
from loop_guard.records import Content, Pruned, Record, ReportedSpan, RunOpened

_SUMMARY = ("trace_id", "project", "title", "state", "stop_reason")


def next_copy(earlier: bytes, row: RunRow, records: list[Record]) -> bytes:
    """A line that is another run's, or that cannot be read, stays as it is, after this run's."""
    summary, others = {name: getattr(row, name) for name in _SUMMARY}, []
    for line in earlier.splitlines():
        if found := _same_run(line, records):
            summary["title"] = row.title or found[0]
            records = _merged(found[1], records)
        else:
            others.append(line)
    own = json.encode(summary | {"records": Raw(portable.to_json(records))})
    return b"\n".join([own, *others, b""])


def _same_run(line: bytes, records: list[Record]) -> tuple[Any, list[Record]] | None:
    """Its title and records. Once a named run has been pruned whole, its id starts another."""
    try:
        fields = json.decode(line, type=dict[str, Any])
        copied = portable.from_json(fields.get("records"))
    except ValueError:
        return None
    openings = [{record.at_us for record in run if type(record) is RunOpened} for run in (copied, records)]
    return (fields.get("title", ""), copied) if openings[0] <= openings[1] else None


def _merged(copied: list[Record], stored: list[Record]) -> list[Record]:
    merged: list[Record] = [record for record in copied if type(record) is not Pruned]
    unmatched = Counter(map(_identity, merged))
    for record in stored:
        if unmatched[identity := _identity(record)]:
            unmatched[identity] -= 1
        else:
            merged.append(record)
    counted_elsewhere = {_identity(r) for r in stored if type(r) is ReportedSpan and not r.counted}
    for record in merged:
        if type(record) is ReportedSpan and _identity(record) in counted_elsewhere:
            record.counted = False
    return merged


def _identity(record: Record) -> bytes:
    """All of it that the store never changes."""
    if type(record) is Content:
        return record.key
    [bare] = metadata_of([copy(record)])
    if type(bare) is ReportedSpan:
        bare.counted = False
    return msgpack.encode(bare)
