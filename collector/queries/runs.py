"""The list of runs."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from collector.queries.period import Period
from collector.queries.reading import NotFound, Reading, microseconds, reading
from collector.store import Store
from collector.summary import ABANDONED_AFTER_US

State = Literal["running", "waiting", "finished", "stopped", "error", "abandoned"]
Sort = Literal["started", "cost", "steps", "tokens", "duration", "findings"]

STATE = f"""CASE WHEN state = 'running' AND last_us < epoch_us(now()) - {ABANDONED_AFTER_US}
    THEN 'abandoned' ELSE state END"""

SUMMARY_COLUMNS = f"""trace_id, project, title, grouped_by, {STATE} AS state, stop_reason,
    first_us AS started_at, last_us AS updated_at, (last_us - first_us) / 1e3 AS duration_ms, steps,
    input_tokens, output_tokens, cost_nusd / 1e9 AS cost_usd, unpriced_calls, estimated_calls,
    findings AS finding_count, finding_rules"""

_ORDER: dict[Sort, str] = {
    "started": "first_us",
    "cost": "cost_nusd",
    "steps": "steps",
    "tokens": "input_tokens + output_tokens",
    "duration": "last_us - first_us",
    "findings": "findings",
}

_SEARCH = """(starts_with(trace_id, $q) OR contains(lower(title), $q) OR contains(lower(session), $q)
    OR contains(lower(array_to_string(tools, ' ')), $q))"""


@dataclass(kw_only=True)
class RunSummary:
    trace_id: str
    project: str
    title: str
    grouped_by: str
    state: State
    stop_reason: str | None
    started_at: datetime
    updated_at: datetime
    duration_ms: float
    steps: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    unpriced_calls: int
    estimated_calls: int
    finding_count: int
    finding_rules: list[str]


@dataclass(kw_only=True)
class RunFilter(Period):
    state: State | Literal["", "live"] = ""
    q: str = ""
    tool: str = ""
    finding: str = ""
    since: datetime | None = None
    until: datetime | None = None
    sort: Sort = "started"
    order: Literal["desc", "asc"] = "desc"
    limit: int = 50
    offset: int = 0


@dataclass(kw_only=True)
class RunList:
    runs: list[RunSummary]
    total: int
    next_offset: int | None


def list_runs(store: Store, wanted: RunFilter) -> RunList:
    with reading(store) as db:
        return read_runs(db, wanted)


def read_runs(db: Reading, wanted: RunFilter) -> RunList:
    conditions = {
        wanted.where("last_us"): True,
        f"{STATE} IN ('running', 'waiting')": wanted.state == "live",
        f"{STATE} = $state": wanted.state not in ("", "live"),
        _SEARCH: wanted.q.strip(),
        "list_contains(tools, $tool)": wanted.tool,
        "list_contains(finding_rules, $finding)": wanted.finding,
        "last_us >= $since": wanted.since,
        "first_us < $until": wanted.until,
    }
    where = " AND ".join(condition for condition, applies in conditions.items() if applies)
    parameters = wanted.parameters() | {
        "state": wanted.state,
        "q": wanted.q.strip().lower(),
        "tool": wanted.tool,
        "finding": wanted.finding,
        "since": _instant_us(wanted.since),
        "until": _instant_us(wanted.until),
    }
    runs = db.views(
        RunSummary,
        f"""SELECT {SUMMARY_COLUMNS} FROM runs WHERE {where}
        ORDER BY {_ORDER[wanted.sort]} {"ASC" if wanted.order == "asc" else "DESC"} NULLS LAST, first_seq DESC
        LIMIT {wanted.limit:d} OFFSET {wanted.offset:d}""",
        **parameters,
    )
    end = wanted.offset + len(runs)
    is_last_page = len(runs) < wanted.limit and (runs or not wanted.offset)
    total = end if is_last_page else db.value(f"SELECT count(*) FROM runs WHERE {where}", **parameters)
    return RunList(runs=runs, total=total, next_offset=end if end < total else None)


def _instant_us(at: datetime | None) -> int | None:
    return microseconds(at if at.tzinfo else at.replace(tzinfo=UTC)) if at else None


def find_run(store: Store, given: str) -> str:
    """The trace id that `given` stands for: the start of an id, or `last`."""
    with reading(store) as db:
        if given == "last":
            found = db.rows("SELECT trace_id FROM runs ORDER BY first_us DESC, first_seq DESC LIMIT 1")
        else:
            found = db.rows(
                "FROM runs SELECT trace_id WHERE starts_with(trace_id, $id) LIMIT 2", id=given.lower()
            )
    if not found:
        raise NotFound("There are no runs yet." if given == "last" else f"No run has the id {given}.")
    if len(found) > 1:
        raise NotFound(f"More than one run's id starts with {given}. Give more of it.")
    return str(found[0][0])


def project_names(store: Store) -> list[str]:
    with reading(store) as db:
        return [name for (name,) in db.rows("SELECT DISTINCT project FROM runs ORDER BY project")]


def change_mark(store: Store, trace_id: str = "") -> tuple[int, int]:
    """Differs once that run, or with no id any run, has changed."""
    with reading(store) as db:
        where = "WHERE trace_id = $id" if trace_id else ""
        [(count, seq)] = db.rows(f"SELECT count(*), max(last_seq) FROM runs {where}", id=trace_id.lower())
    return count, seq or 0
