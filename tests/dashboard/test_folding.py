from collector.queries.run import run_head
from collector.queries.spans import GuardEvent
from collector.queries.steps import run_steps
from dashboard.folding import Cycle, folded
from tests.support.scenes import Scene, stuck_run


def outline(scene):
    lines = folded(run_steps(scene.store, scene.trace_id), run_head(scene.store, scene.trace_id).events)
    return [
        (line.steps[0].call.step, line.tools, line.laps)
        if isinstance(line, Cycle)
        else line.action
        if isinstance(line, GuardEvent)
        else line.call.step
        for line in lines
    ]


def test_a_cycle_is_one_line_and_its_stop_stays_outside(store):
    assert outline(stuck_run(store)) == [1, (2, ["edit", "test"], 4), "stop"]


def test_one_tool_with_new_results_is_not_a_cycle(store):
    scene = Scene(store)
    for step in range(1, 12):
        scene.step("bash", repeats=7 if step > 7 else 0)
    assert outline(scene) == [1, 2, 3, 4, 5, 6, (7, ["bash"], 5)]


def test_a_stop_before_the_first_step_is_listed(store):
    scene = Scene(store)
    scene.event("stop", "daily_budget_usd")
    assert outline(scene) == ["stop"]


def test_no_cycle_spans_a_resume_so_its_count_is_that_of_the_stop(store):
    scene = Scene(store)
    scene.step("list")
    for first in (2, 7):
        for lap in range(5):
            scene.step("read", repeats=first if lap else 0)
        scene.event("stop", "no_progress")
        scene.event("resume", "human")
    assert outline(scene) == [1, (2, ["read"], 5), "stop", "resume", (7, ["read"], 5), "stop", "resume"]
