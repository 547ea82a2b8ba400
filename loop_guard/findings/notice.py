"""What a rule returns, and the arithmetic that several rules share."""

from collections.abc import Sequence

from msgspec import Struct

from loop_guard.records import ModelSpan

NAME_CHARS = 80


class Notice(Struct, kw_only=True, gc=False):
    """A `records.Finding` before it is folded. Users' text may go only in `excerpt`."""

    message: str
    fix: str
    subject: str = ""
    excerpt: str = ""
    cost_nusd: int | None = None
    """What this occurrence adds, never a running total."""
    step: int = 0
    """Zero is the step in hand."""
    lasting: bool = False
    """One fault that costs again on each step, and so counts once."""


Notices = Sequence[Notice]


def uncached_nusd(span: ModelSpan, tokens: int) -> int:
    """What the step paid for this much of the input that it did not read from the cache."""
    uncached = span.input_tokens - span.cache_read_tokens
    return (
        (span.input_nusd + span.cache_write_nusd) * min(tokens, uncached) // uncached if uncached > 0 else 0
    )


def resent_nusd(span: ModelSpan, tokens: int) -> int | None:
    """What the step paid for old input. A cache holds the oldest part, so its rate applies first."""
    if span.cost_nusd is None:
        return None
    cached = min(tokens, span.cache_read_tokens)
    cached_nusd = span.cache_read_nusd * cached // span.cache_read_tokens if cached else 0
    return cached_nusd + uncached_nusd(span, tokens - cached)


def call_share_nusd(span: ModelSpan) -> int | None:
    """One tool call's part of the step that asked for it."""
    return None if span.cost_nusd is None else span.cost_nusd // len(span.calls)
