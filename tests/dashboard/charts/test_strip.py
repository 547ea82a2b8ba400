import pytest

from collector.queries.run import run_head
from collector.queries.steps import run_strip
from dashboard.charts.strip import strip_chart
from tests.support.scenes import stuck_run


def test_the_strip_marks_repeats_blame_and_a_budget_that_is_near(store):
    trace_id = stuck_run(store).trace_id
    columns, run = run_strip(store, trace_id), run_head(store, trace_id)
    strip = strip_chart(columns, run, 2 * run.cost_usd)
    assert {name: path.count("M") for name, path in strip.results.items()} == {
        "new": 5,
        "failed": 1,
        "repeated": 3,
    }
    assert strip.at_fault == [(2, 1), (4, 1), (6, 1), (8, 1)]
    assert [(x, action) for x, action, _ in strip.marks] == [(pytest.approx(100 * 8.5 / 9), "stop")]
    assert (strip.budget_y, strip.cost_line[-6:]) == (0, "9,50.0")
    assert strip_chart(columns, run, 1000).budget_y is None
