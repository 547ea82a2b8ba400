from collector.queries.run import run_head
from collector.queries.steps import run_steps
from dashboard.charts.waterfall import waterfall
from tests.support.scenes import Scene


def test_a_sub_agent_stands_under_the_call_that_started_it(store):
    scene = Scene(store)
    scene.agent(1, "Look", kind="sub", parent_span_id=scene.call("delegate"))
    scene.step("read", agent=1)
    scene.answer("found")
    scene.finish()
    chart = waterfall(run_steps(store, scene.trace_id).steps, run_head(store, scene.trace_id).agents)
    assert [(row.span.name, row.depth, row.x, row.width) for row in chart.rows] == [
        ("model-a", 0, 0, 25),
        ("delegate", 0, 25, 50),
        ("model-a", 1, 25, 25),
        ("read", 1, 50, 12.5),
        ("model-a", 0, 75, 25),
    ]
