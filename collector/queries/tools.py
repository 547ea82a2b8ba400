"""Each tool's record over many runs."""

from dataclasses import dataclass
from typing import Literal

from collector.queries.period import Period
from collector.queries.reading import reading
from collector.store import Store

ToolSort = Literal["cost_usd", "calls", "failures", "invalid", "repeats", "mean_chars", "mean_ms"]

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
    tools: list[ToolReport]
    total: int


def tool_reports(store: Store, period: Period, sort: ToolSort = "cost_usd") -> ToolList:
    with reading(store) as db:
        tools = db.views(ToolReport, _TOOLS.format(where=period.where()), **period.parameters())
    tools.sort(key=lambda tool: (-(getattr(tool, sort) or 0), -tool.calls, tool.name))
    return ToolList(tools=tools[:MOST_TOOLS], total=len(tools))


# Following each result through its own agent's prompts, as a run's page does, is too slow for a whole
# store. Here a result is taken to stay for the rest of the run, at the run's mean input price, and a
# run's results together are never charged more than all of its input.
_TOOLS = """WITH by_run AS (
        SELECT trace_id, name, count(*) AS calls, count_if(failed) AS failures,
            count_if(validation IN ('invalid', 'unknown_tool')) AS invalid,
            count_if(repeats_step > 0) AS repeats, count_if(sent_chars < result_chars) AS cut,
            sum(result_chars) AS chars, max(result_chars) AS max_chars,
            sum(duration_ms) AS ms, max(duration_ms) AS max_ms, sum(result_tokens::DOUBLE) AS tokens,
            sum(result_tokens::DOUBLE * step) AS token_steps
        FROM tool_spans WHERE {where} GROUP BY trace_id, name
    ), priced AS (
        SELECT by_run.*, greatest(tokens * steps - token_steps, 0) / greatest(agents, 1) AS sent_tokens,
            if(cost_nusd IS NULL, NULL, input_nusd + cache_read_nusd + cache_write_nusd) * sent_tokens
                / greatest(input_tokens, sum(sent_tokens) OVER (PARTITION BY trace_id), 1) AS results_nusd
        FROM by_run JOIN runs USING (trace_id)
    )
    SELECT name, sum(calls) AS calls, sum(failures) AS failures, sum(invalid) AS invalid,
        sum(repeats) AS repeats, sum(cut) AS cut, sum(chars) / sum(calls) AS mean_chars,
        max(max_chars) AS max_chars, sum(ms) / sum(calls) AS mean_ms, max(max_ms) AS max_ms,
        sum(results_nusd) / 1e9 AS cost_usd
    FROM priced GROUP BY name"""
