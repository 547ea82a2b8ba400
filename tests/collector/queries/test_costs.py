import pytest

from collector.queries.costs import run_costs
from tests.support.scenes import Scene


def test_the_parts_add_up_with_the_providers_fees(store):
    costs = run_costs(store, Scene(store).finish(cached=10_000, cost_nusd=17_500_000).trace_id)
    parts = (
        costs.uncached_input_usd,
        costs.cache_read_usd,
        costs.cache_write_usd,
        costs.output_usd,
        costs.other_usd,
    )
    assert parts == (0.003, 0.003, 0, 0.0015, 0.01)
    assert sum(parts) == pytest.approx(costs.total_usd)


def test_a_result_is_resent_by_its_own_agent_until_a_summary(store):
    scene = Scene(store)
    scene.step("read", result="x" * 2000)
    scene.agent(1, "Aside", kind="sub")
    scene.finish(agent=1)
    for compacted in (False, False, False, True, False):
        scene.step("ping", result="", compacted=compacted)
    [result] = run_costs(store, scene.trace_id).resent
    assert (result.step, result.tokens, result.times_sent) == (1, 500, 3)
    assert result.cost_usd == pytest.approx(500 * 3 * 3e-6)


def test_a_result_that_the_client_has_dropped_costs_no_more(store):
    scene = Scene(store)
    scene.step("read", result="x" * 2000)
    for fields in ({}, {}, {"prompt_keep": 1}, {}, {}):
        scene.step("ping", result="", **fields)
    assert [result.times_sent for result in run_costs(store, scene.trace_id).resent] == [2]
