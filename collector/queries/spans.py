"""A run's spans in order of time: model calls, tool calls and what guards did."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from collector.queries.content import brief, call_in
from collector.queries.reading import OF_RUN, Reading
from collector.queries.reported import REPORTED_COLUMNS, Reported, reported
from loop_guard.records import CostSource, EventKind, Outcome, SpanKind, Validation

SPANS_PER_PAGE = 1000


@dataclass(kw_only=True, slots=True)
class ModelCall:
    kind: Literal["model", "unmetered"]
    name: str
    span_id: str
    started_at: datetime
    duration_ms: float
    agent: int
    step: int
    turn: int
    new_turn: bool
    compacted: bool
    operation: SpanKind
    api: str
    upstream: str
    model: str
    stream: bool
    first_token_ms: float | None
    status: int
    outcome: Outcome
    finish_reason: str
    error: str
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    usage_estimated: bool
    cost_usd: float | None
    cost_source: CostSource
    output_limit: int | None
    tool_calls: list[str]


@dataclass(kw_only=True, slots=True)
class ToolUse:
    kind: Literal["tool"]
    name: str
    span_id: str
    started_at: datetime
    duration_ms: float
    agent: int
    step: int
    call_id: str
    pending: bool
    in_text: bool
    validation: Validation
    failed: bool
    result_chars: int
    sent_chars: int
    result_tokens: int
    repeats_step: int
    arguments_excerpt: str
    withheld: Literal["", "held", "denied"] = ""
    """Why the agent never got the reply with this call: it waits for approval, or was denied."""


@dataclass(kw_only=True, slots=True)
class GuardEvent:
    kind: Literal["guard"]
    name: str
    started_at: datetime
    duration_ms: float
    agent: int
    step: int
    action: EventKind
    rule: str
    message: str
    subject: str
    excerpt: str
    steps: list[int]
    cost_usd: float | None
    needed_usd: float
    granted_usd: float
    granted_steps: int


Span = ModelCall | ToolUse | GuardEvent | Reported


@dataclass(kw_only=True)
class SpanPage:
    spans: list[Span]
    next_offset: int | None


MODEL_COLUMNS = """if(kind = 'unmetered', 'unmetered', 'model') AS kind, if(model = '', path, model) AS name,
    span_id, at_us AS started_at, duration_ms, agent, step, turn, new_turn, compacted, kind AS operation, api,
    upstream, model, stream, first_token_ms, status, outcome, finish_reason, error, input_tokens,
    output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, usage_estimated,
    cost_nusd / 1e9 AS cost_usd, cost_source, output_limit, [c.name FOR c IN calls] AS tool_calls"""

TOOL_COLUMNS = """'tool' AS kind, name, span_id, at_us AS started_at, duration_ms, agent, step, call_id,
    pending, in_text, validation, failed, result_chars, sent_chars, result_tokens, repeats_step,
    arguments_excerpt"""

EVENT_COLUMNS = """'guard' AS kind, rule AS name, at_us AS started_at, 0::DOUBLE AS duration_ms, agent, step,
    kind AS action, rule, message, subject, excerpt, steps, cost_nusd / 1e9 AS cost_usd,
    needed_nusd / 1e9 AS needed_usd, granted_nusd / 1e9 AS granted_usd, granted_steps"""

TOOL_USES = f"""(
    SELECT *, false AS pending FROM tool_spans WHERE {OF_RUN}
    UNION ALL BY NAME
    SELECT seq, at_us, agent, step, call_key, call_index, asked.*, true AS pending, 0::DOUBLE AS duration_ms,
        false AS in_text, false AS failed, 0 AS result_chars, 0 AS sent_chars, 0 AS result_tokens,
        0 AS repeats_step, '' AS arguments_excerpt, ''::BLOB AS result_key, 0 AS result_index
    FROM (
        SELECT seq, at_us + coalesce(try_cast(duration_ms * 1e3 AS BIGINT), 0) AS at_us, agent, step,
            reply_key AS call_key, unnest(calls) AS asked, unnest(range(len(calls))) AS call_index
        FROM model_spans WHERE {OF_RUN}
    ) WHERE asked.span_id NOT IN (SELECT span_id FROM tool_spans WHERE {OF_RUN})
)"""
"""The run's tool spans, and a pending one for each call that has no result yet."""

# A decision can come many steps after its `wait`. A rule's denial has no `wait`, only a stop.
_WITHHELD = f"""WITH rulings AS (SELECT * FROM events WHERE {OF_RUN} AND rule = 'tools')
    SELECT agent, step, if(ref IN (SELECT ref FROM rulings WHERE kind = 'deny'), 'denied', 'held')
    FROM rulings WHERE kind = 'wait' AND ref NOT IN (SELECT ref FROM rulings WHERE kind = 'approve')
    UNION ALL SELECT agent, step, 'denied' FROM rulings WHERE kind = 'stop' AND subject != ''"""


def mark_withheld(db: Reading, uses: Iterable[ToolUse]) -> None:
    if pending := [use for use in uses if use.pending]:
        reasons = {(agent, step): reason for agent, step, reason in db.rows(_WITHHELD)}
        for use in pending:
            use.withheld = reasons.get((use.agent, use.step), "")


def _fill_in_pending(db: Reading, spans: dict[tuple[int, int], Span]) -> None:
    """A call's excerpt is stored with its result. Until then, only the reply has its arguments."""
    pending = {place: span for place, span in spans.items() if isinstance(span, ToolUse) and span.pending}
    if not pending:
        return
    sql = f"SELECT seq, reply_key FROM model_spans WHERE {OF_RUN} AND list_contains($asking, seq)"
    replies = dict(db.rows(sql, asking=[seq for seq, _ in pending]))
    messages = db.messages(replies.values())
    for (seq, index), use in pending.items():
        if asked := call_in(messages.get(replies[seq]), index):
            use.arguments_excerpt = brief(asked.arguments)
    mark_withheld(db, pending.values())


def read_spans(db: Reading, offset: int, limit: int) -> SpanPage:
    # The page is chosen on a few narrow columns; only then are whole rows read.
    places = db.rows(
        f"""SELECT seq, slot FROM (
            SELECT at_us, seq, -1 AS slot FROM model_spans WHERE {OF_RUN}
            UNION ALL SELECT at_us, seq, call_index FROM {TOOL_USES}
            UNION ALL SELECT at_us, seq, -1 FROM events WHERE {OF_RUN}
            UNION ALL SELECT at_us, seq, -1 FROM reported_spans WHERE {OF_RUN}
        ) ORDER BY at_us, seq, slot LIMIT {limit + 1:d} OFFSET {offset:d}"""
    )
    if not places:
        return SpanPage(spans=[], next_offset=None)
    bounds = {"low": min(places)[0], "high": max(places)[0]}
    found: dict[tuple[int, int], Span] = {}
    for view, columns, slot, source in (
        (ModelCall, MODEL_COLUMNS, "-1", f"model_spans WHERE {OF_RUN} AND"),
        (ToolUse, TOOL_COLUMNS, "call_index", f"{TOOL_USES} WHERE"),
        (GuardEvent, EVENT_COLUMNS, "-1", f"events WHERE {OF_RUN} AND"),
        (reported, REPORTED_COLUMNS, "-1", f"reported_spans WHERE {OF_RUN} AND"),
    ):
        sql = f"SELECT seq, {slot} AS slot, {columns} FROM {source} seq BETWEEN $low AND $high"
        for record in db.records(sql, **bounds):
            place = record.pop("seq"), record.pop("slot")
            found[place] = view(**record)
    _fill_in_pending(db, found)
    return SpanPage(
        spans=[found[place] for place in places[:limit]],
        next_offset=offset + limit if len(places) > limit else None,
    )
