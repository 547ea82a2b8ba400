"""One run: its totals, its verdict, and what guards and findings say of it."""

from dataclasses import dataclass

from collector.queries.reading import OF_RUN, Reading, reading_run
from collector.queries.runs import SUMMARY_COLUMNS, RunSummary
from collector.queries.spans import EVENT_COLUMNS, SPANS_PER_PAGE, GuardEvent, Span, read_spans
from collector.queries.verdict import verdict
from collector.store import Store
from loop_guard.records import AgentKind

MOST_EVENTS = 500
MOST_FINDINGS = 200


@dataclass(kw_only=True)
class RunFinding:
    """All of a run's findings that share rule and subject. The words are those of the first."""

    rule: str
    step: int
    message: str
    subject: str
    fix: str
    excerpt: str
    count: int
    cost_usd: float | None


@dataclass(kw_only=True)
class Agent:
    agent: int
    kind: AgentKind
    name: str
    parent_agent: int | None
    parent_span_id: str


@dataclass(kw_only=True)
class Run(RunSummary):
    verdict: str
    client: str
    session: str
    succeeded: bool | None
    models: list[str]
    model_calls: int
    failed_calls: int
    unmetered_calls: int
    calls_in_flight: int
    tool_calls: int
    failed_tool_calls: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    pruned_spans: int
    reported_spans: int
    reported_steps: int
    reported_tokens: int
    reported_usd: float
    turn_steps: int
    granted_usd: float
    granted_steps: int
    last_error: str
    agents: list[Agent]
    findings: list[RunFinding]
    events: list[GuardEvent]

    def stop(self) -> GuardEvent | None:
        """The stop that holds the run now."""
        stops = (event for event in reversed(self.events) if event.action == "stop")
        return next(stops, None) if self.state == "stopped" else None


@dataclass(kw_only=True)
class RunDetail(Run):
    spans: list[Span]
    next_offset: int | None


def run_head(store: Store, trace_id: str) -> Run:
    with reading_run(store, trace_id) as db:
        return read_run(db)


def run_detail(store: Store, trace_id: str, offset: int = 0, limit: int = SPANS_PER_PAGE) -> RunDetail:
    with reading_run(store, trace_id) as db:
        return RunDetail(**vars(read_run(db)), **vars(read_spans(db, offset, limit)))


def read_run(db: Reading) -> Run:
    [totals] = db.records(
        f"""SELECT {SUMMARY_COLUMNS}, client, session, succeeded, models, model_calls,
            failed_calls, unmetered_calls, calls_in_flight, tool_calls, failed_tool_calls, cache_read_tokens,
            cache_write_tokens, reasoning_tokens, pruned_spans, reported_spans, reported_steps,
            reported_input_tokens + reported_output_tokens AS reported_tokens,
            reported_nusd / 1e9 AS reported_usd
        FROM runs WHERE trace_id = $trace_id"""
    )
    events = db.views(
        GuardEvent, f"SELECT {EVENT_COLUMNS} FROM events WHERE {OF_RUN} ORDER BY seq DESC LIMIT {MOST_EVENTS}"
    )[::-1]
    [grants] = db.records(_GRANTS) if events else [{"granted_usd": 0.0, "granted_steps": 0}]
    [latest] = db.records(_LATEST)
    run = Run(
        **totals,
        **grants,
        **latest,
        verdict="",
        agents=db.views(Agent, _AGENTS),
        findings=read_findings(db) if totals["finding_count"] else [],
        events=events,
    )
    run.verdict = verdict(run)
    return run


def read_findings(db: Reading, step: int | None = None) -> list[RunFinding]:
    return db.views(RunFinding, _FINDINGS, step=step)


_GRANTS = f"""SELECT sum(granted_nusd) / 1e9 AS granted_usd, sum(granted_steps) AS granted_steps
    FROM events WHERE {OF_RUN}"""

_LATEST = f"""WITH calls AS (SELECT seq, agent, step, new_turn, error FROM model_spans WHERE {OF_RUN}),
    own AS (FROM calls WHERE step > 0 AND agent = (SELECT arg_max(agent, step) FROM calls)
        AND seq > (SELECT coalesce(max(seq), 0) FROM events WHERE {OF_RUN} AND kind = 'resume'))
    SELECT (SELECT count(*) FROM own WHERE seq >= (SELECT coalesce(max(seq), 0) FROM own WHERE new_turn))
            AS turn_steps,
        (SELECT coalesce(arg_max(error, seq), '') FROM calls WHERE error != '') AS last_error"""

_AGENTS = f"""SELECT DISTINCT ON (agent) agent, kind, name, parent_agent, parent_span_id
    FROM agents WHERE {OF_RUN} ORDER BY agent, seq DESC"""

_FINDINGS = f"""SELECT rule, subject, min(step) AS step, arg_min(message, seq) AS message,
        arg_min(fix, seq) AS fix, arg_min(excerpt, seq) AS excerpt, greatest(sum(times), 1) AS count,
        sum(cost_nusd) / 1e9 AS cost_usd
    FROM findings WHERE {OF_RUN} AND step = coalesce($step, step) GROUP BY rule, subject
    ORDER BY cost_usd DESC NULLS LAST, step, rule, subject LIMIT {MOST_FINDINGS}"""
