import pytest

from collector.queries.period import Period
from collector.queries.tools import tool_reports
from tests.support.scenes import Scene, stuck_run


def test_each_tools_record(store):
    stuck_run(store)
    tools = {tool.name: tool for tool in tool_reports(store, Period()).tools}
    assert next(iter(tools)) == "read"
    assert (tools["test"].calls, tools["test"].failures, tools["test"].repeats) == (4, 4, 3)
    assert (tools["read"].mean_chars, tools["read"].mean_ms) == (2400, 1000)
    assert tools["read"].cost_usd == pytest.approx(600 * 8 * 3e-6)


def test_results_never_cost_more_than_the_runs_input(store):
    scene = Scene(store)
    for _ in range(4):
        scene.step("read", result="x" * 40_000)
    assert tool_reports(store, Period()).tools[0].cost_usd == pytest.approx(4 * 0.003)
