"""Where a run's money went."""

from dataclasses import dataclass

from collector.queries.reading import reading_run
from collector.queries.resent import ResentResult, dearest_results
from collector.store import Store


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
        return Costs(**parts, resent=dearest_results(db))


_PARTS = """SELECT cost_nusd / 1e9 AS total_usd, input_nusd / 1e9 AS uncached_input_usd,
        cache_read_nusd / 1e9 AS cache_read_usd, cache_write_nusd / 1e9 AS cache_write_usd,
        output_nusd / 1e9 AS output_usd,
        (coalesce(cost_nusd, 0) - input_nusd - cache_read_nusd - cache_write_nusd - output_nusd) / 1e9
            AS other_usd,
        saved_tokens, saved_nusd / 1e9 AS saved_usd, pruned_spans
    FROM runs WHERE trace_id = $trace_id"""
