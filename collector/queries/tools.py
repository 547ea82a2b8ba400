"""Each tool's record over many runs."""

from dataclasses import dataclass
from typing import Literal

from collector.queries.period import Period
from collector.queries.reading import reading
from collector.store import Store

ToolSort = Literal[
    "cost_usd", "calls", "failures", "invalid", "repeats", "mean_chars", "max_chars", "mean_ms", "max_ms"
]

MOST_TOOLS = 200


@dataclass(kw_only=True)
class ToolReport:
    """`cost_usd` estimates the cost of sending this tool's results to the model on each later step."""

    name: str
    calls: int
    failures: int
    invalid: int
    repeats: int
    cut: int
    mean_chars: float
    max_chars: int
    mean_ms: float
    max_ms: float
    cost_usd: float | None


@dataclass(kw_only=True)
class ToolList:
    """`pruned_runs` called tools and lost spans to retention. Those calls are in no figure."""

    tools: list[ToolReport]
    total: int
    pruned_runs: int


def tool_reports(store: Store, period: Period, sort: ToolSort = "cost_usd") -> ToolList:
    with reading(store) as db:
        db.bound = period.parameters()
        tools = db.views(ToolReport, _TOOLS.format(where=period.where()))
        pruned_runs = db.value(_PRUNED_RUNS.format(where=period.where("last_us")))
    tools.sort(key=lambda tool: (-(getattr(tool, sort) or 0), -tool.calls, tool.name))
    return ToolList(tools=tools[:MOST_TOOLS], total=len(tools), pruned_runs=pruned_runs)


_PRUNED_RUNS = "SELECT count(*) FROM runs WHERE {where} AND pruned_spans > 0 AND tool_calls > 0"

# Following each result through its own agent's prompts, as a run's page does, is too slow for a whole
# store. Here a result is taken to stay for the rest of the run, at the run's mean input price, and a
# run's results together are never charged more than all of its input.
_TOOLS = """WITH by_run AS (
        SELECT trace_id, sum(result_tokens) AS tokens, sum(result_tokens * step) AS token_steps
        FROM tool_spans WHERE {where} GROUP BY trace_id
    ), prices AS (
        SELECT trace_id, steps, if(cost_nusd IS NULL, NULL, input_nusd + cache_read_nusd + cache_write_nusd)
            / greatest(input_tokens * greatest(agents, 1), tokens * steps - token_steps, 1) AS token_nusd
        FROM by_run JOIN runs USING (trace_id)
    )
    SELECT name, count(*) AS calls, count_if(failed) AS failures,
        count_if(validation = 'invalid' OR validation = 'unknown_tool') AS invalid,
        count_if(repeats_step > 0) AS repeats, count_if(sent_chars < result_chars) AS cut,
        avg(result_chars) AS mean_chars, max(result_chars) AS max_chars,
        avg(duration_ms) AS mean_ms, max(duration_ms) AS max_ms,
        sum(token_nusd * result_tokens * greatest(steps - step, 0)) / 1e9 AS cost_usd
    FROM tool_spans JOIN prices USING (trace_id) WHERE {where} GROUP BY name"""
