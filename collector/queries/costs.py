"""Where a run's money went."""

from dataclasses import dataclass

from collector.queries.reading import OF_RUN, reading_run
from collector.store import Store


@dataclass(kw_only=True)
class ResentResult:
    """Estimates: the result's tokens, at the mean input price of each call that carried it."""

    step: int
    tool: str
    arguments_excerpt: str
    tokens: int
    times_sent: int
    cost_usd: float | None


@dataclass(kw_only=True)
class Costs:
    """The five parts add up to the total. `other_usd` is provider-side tools and fees.

    They count the `pruned_spans` too, which `resent` cannot.
    """

    total_usd: float | None
    uncached_input_usd: float
    cache_read_usd: float
    cache_write_usd: float
    output_usd: float
    other_usd: float
    saved_tokens: int
    saved_usd: float
    pruned_spans: int
    resent: list[ResentResult]


def run_costs(store: Store, trace_id: str) -> Costs:
    with reading_run(store, trace_id) as db:
        [parts] = db.records(_PARTS)
        return Costs(**parts, resent=db.views(ResentResult, _RESENT))


_PARTS = """SELECT cost_nusd / 1e9 AS total_usd, input_nusd / 1e9 AS uncached_input_usd,
        cache_read_nusd / 1e9 AS cache_read_usd, cache_write_nusd / 1e9 AS cache_write_usd,
        output_nusd / 1e9 AS output_usd,
        (coalesce(cost_nusd, 0) - input_nusd - cache_read_nusd - cache_write_nusd - output_nusd) / 1e9
            AS other_usd,
        saved_tokens, saved_nusd / 1e9 AS saved_usd, pruned_spans
    FROM runs WHERE trace_id = $trace_id"""

# A result is in every later prompt of its agent, until a summary replaces the history.
_RESENT = f"""WITH calls AS (
        SELECT step, agent, sum(compacted::INT) OVER (PARTITION BY agent ORDER BY step) AS stretch,
            if(cost_nusd IS NULL, NULL, input_nusd + cache_read_nusd + cache_write_nusd)
                / nullif(input_tokens, 0) AS token_nusd
        FROM model_spans WHERE {OF_RUN} AND step > 0
    ), carried AS (
        SELECT step, count(*) OVER later AS times_sent, sum(token_nusd) OVER later AS token_nusd FROM calls
        WINDOW later AS (PARTITION BY agent, stretch ORDER BY step
            ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
    )
    SELECT step, name AS tool, arguments_excerpt, result_tokens AS tokens, times_sent,
        result_tokens * token_nusd / 1e9 AS cost_usd
    FROM tool_spans JOIN carried USING (step) WHERE {OF_RUN} AND times_sent > 1 AND result_tokens > 0
    ORDER BY cost_usd DESC NULLS LAST, tokens * times_sent DESC, step LIMIT 5"""
