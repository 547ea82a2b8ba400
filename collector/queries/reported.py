"""The spans that an agent's own instrumentation sent."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from msgspec import json

from collector.queries.content import MAX_CHARS, Text, clip
from collector.queries.reading import OF_RUN, NotFound, Reading, reading_run
from collector.store import Store

REPORTS_PER_PAGE = 200


@dataclass(kw_only=True, slots=True)
class Reported:
    """`kind` is `model` for a call that counts toward the run's totals, and `tool` for a tool call in a run
    that the proxy never saw. So neither kind shows the same thing twice."""

    kind: Literal["model", "tool", "reported"]
    name: str
    span_id: str
    parent_span_id: str
    source_trace_id: str
    started_at: datetime
    duration_ms: float
    service: str
    operation: str
    failed: bool
    model: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    usage_estimated: bool
    cost_usd: float | None
    attributes: dict[str, Any]
    tool_calls: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class ReportedDetail:
    span: Reported
    texts: dict[str, Text] | None
    """Its other attributes, its events and its status message. None when they were not kept."""


REPORTED_COLUMNS = """CASE WHEN counted THEN 'model' WHEN operation = 'tool'
        AND (SELECT grouped_by = 'otlp' FROM runs WHERE trace_id = $trace_id) THEN 'tool' ELSE 'reported'
    END AS kind, name, span_id, parent_span_id, source_trace_id, at_us AS started_at, duration_ms, service,
    operation, failed, model, input_tokens * counted::INT AS input_tokens,
    output_tokens * counted::INT AS output_tokens, cache_read_tokens * counted::INT AS cache_read_tokens,
    cache_write_tokens * counted::INT AS cache_write_tokens,
    reasoning_tokens * counted::INT AS reasoning_tokens, usage_estimated,
    if(counted, cost_nusd / 1e9, NULL) AS cost_usd, attributes"""


def reported(attributes: str, **columns: Any) -> Reported:
    return Reported(attributes=json.decode(attributes), **columns)


def run_reports(store: Store, trace_id: str, offset: int = 0) -> list[Reported]:
    with reading_run(store, trace_id) as db:
        return _read(db, f"ORDER BY at_us, duration_ms DESC, seq LIMIT {REPORTS_PER_PAGE} OFFSET {offset:d}")


def report_detail(store: Store, trace_id: str, span_id: str, max_chars: int = MAX_CHARS) -> ReportedDetail:
    with reading_run(store, trace_id) as db:
        db.bound["span"] = span_id.lower()
        which = "AND span_id = $span ORDER BY seq LIMIT 1"
        if not (found := _read(db, which)):
            raise NotFound(f"This run has no reported span {span_id}.")
        key = db.value(f"SELECT text_key FROM reported_spans WHERE {OF_RUN} {which}")
        message = db.messages([key]).get(key)
    texts = {text.name: clip(text.text, max_chars) for text in message.results} if message else {}
    return ReportedDetail(span=found[0], texts=None if key and not message else texts)


def _read(db: Reading, rest: str) -> list[Reported]:
    return db.views(reported, f"SELECT {REPORTED_COLUMNS} FROM reported_spans WHERE {OF_RUN} {rest}")
