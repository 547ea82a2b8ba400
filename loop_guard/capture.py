"""What of users' text is kept. Every record passes through here before it is written."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from xxhash import xxh3_64_intdigest

from loop_guard import mask_patterns
from loop_guard.config.schema import Policy
from loop_guard.records import (
    AgentStarted,
    Content,
    Event,
    Finding,
    ModelSpan,
    Record,
    ReportedSpan,
    RunOpened,
    ToolSpan,
)
from loop_guard.secret_shapes import MASK, without_secrets

__all__ = [
    "MASK",
    "captured",
    "in_sample",
    "is_kept",
    "is_trouble",
    "masked",
    "masked_records",
    "metadata_of",
]

TITLE_CHARS = 120
EXCERPT_CHARS = 300
ERROR_CHARS = 1000
_TEXTS: dict[type, tuple[str, int]] = {
    ModelSpan: ("error", ERROR_CHARS),
    ToolSpan: ("arguments_excerpt", EXCERPT_CHARS),
    RunOpened: ("title", TITLE_CHARS),
    AgentStarted: ("title", TITLE_CHARS),
    Event: ("excerpt", EXCERPT_CHARS),
    Finding: ("excerpt", EXCERPT_CHARS),
}
"""The field that holds users' text, and how much of it is kept."""
_MASK = MASK.encode()
_is_real_key = re.compile(r"[\w.~+/=:|-]{12,}", re.ASCII).fullmatch
"""Placeholders such as `ollama` or `x` are no secret, and masking them would garble the text."""


def captured(records: Sequence[Record], policy: Policy, credentials: Sequence[str]) -> list[Record]:
    """For records of one run. Under `sampled` it knows only these; a live run has the `Sampler`."""
    kept = masked_records(records, policy, credentials) if is_kept(records, policy) else metadata_of(records)
    for span in kept:
        if type(span) is ReportedSpan:
            span.name = masked(span.name, credentials, policy)
            span.attributes = masked(span.attributes, credentials, policy, keep_shape=True)
    return kept


def is_kept(records: Sequence[Record], policy: Policy) -> bool:
    if policy.capture == "sampled":
        return any(map(is_trouble, records)) or any(in_sample(r.trace_id, policy) for r in records[:1])
    return policy.capture == "full"


def in_sample(trace_id: str, policy: Policy) -> bool:
    """By a hash, since an id that a client chose need not be random."""
    return xxh3_64_intdigest(trace_id.encode()) < policy.sample_rate * 2**64


def is_trouble(record: Record) -> bool:
    """Whether the record shows that its run was stopped or failed."""
    if type(record) is ModelSpan:
        return record.outcome != "ok" and record.kind != "unmetered"
    if type(record) is Event:
        return record.kind == "stop"
    if type(record) is RunOpened:
        return record.succeeded is False
    return type(record) is ReportedSpan and record.failed


def metadata_of(records: Iterable[Record]) -> list[Record]:
    kept: list[Record] = [record for record in records if type(record) is not Content]
    for record in kept:
        if text_field := _TEXTS.get(type(record)):
            setattr(record, text_field[0], "")
    return kept


def masked_records(records: Sequence[Record], policy: Policy, credentials: Sequence[str]) -> list[Record]:
    """Masks first and shortens after, so that half a key is never left."""
    record: Any
    for record in records:
        kind = type(record)
        if kind is Content:
            record.body = _without_keys(record.body, credentials, policy)
            if policy.mask_patterns:
                record.body = mask_patterns.compiled(policy.mask_patterns).in_message(record.body)
        elif kind in _TEXTS:
            name, chars = _TEXTS[kind]
            if text := getattr(record, name):
                text = masked(text, credentials, policy)
                setattr(record, name, text if len(text) <= chars else text[: chars - 1] + "…")
    return list(records)


def masked(
    text: str, credentials: Sequence[str], policy: Policy | None = None, keep_shape: bool = False
) -> str:
    """With no policy, only the credentials are masked. `keep_shape` is for JSON that we read back."""
    data = text.encode("utf-8", "replace")
    if (clean := _without_keys(data, credentials, policy)) is not data:
        text = clean.decode()
    if policy and policy.mask_patterns:
        return mask_patterns.compiled(policy.mask_patterns).in_text(text, keep_shape)
    return text


def _without_keys(data: bytes, credentials: Sequence[str], policy: Policy | None) -> bytes:
    for credential in credentials:
        key = credential.encode("utf-8", "replace")
        if data.find(key) >= 0 and _is_real_key(credential):
            # After a backslash the key's first letter can be part of an escape, which must stay whole.
            data = data.replace(b"\\" + key, b"\\" + key[:1] + _MASK).replace(key, _MASK)
    return without_secrets(data) if policy and policy.mask_secrets else data
