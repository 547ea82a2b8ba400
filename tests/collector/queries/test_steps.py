import pytest

from collector.queries import steps
from collector.queries.steps import run_steps, run_strip, steps_before
from tests.support.scenes import Scene, stuck_run


def test_a_line_has_the_request_the_reply_and_the_arguments_of_a_pending_call(store):
    scene = Scene(store, "Hello\n  there").finish("Hi.")
    scene.say("Read it")
    scene.call("read", {"path": "a.py"})
    first, second = run_steps(store, scene.trace_id).steps
    assert (first.asked, first.said, first.tools) == ("Hello there", "Hi.", [])
    assert (second.asked, second.tools[0].arguments_excerpt) == ("Read it", '{"path":"a.py"}')


def test_the_page_of_a_step_counts_calls_that_are_no_steps(store, monkeypatch):
    monkeypatch.setattr(steps, "STEPS_PER_PAGE", 3)
    scene = Scene(store)
    for _ in range(4):
        scene.no_step(kind="embed")
        scene.step("read")
    page = run_steps(store, scene.trace_id, around_step=3)
    assert [step.call.step for step in page.steps] == [2, 0, 3]
    assert (page.offset, page.next_offset, page.total) == (3, 6, 8)


def test_a_long_run_is_summed_into_columns_that_lose_no_cost(store, monkeypatch):
    monkeypatch.setattr(steps, "STRIP_COLUMNS", 3)
    scene = stuck_run(store)
    scene.no_step(kind="embed", cost_nusd=10**9)
    columns = run_strip(store, scene.trace_id)
    assert [(c.first_step, c.last_step, c.repeated) for c in columns] == [(1, 3, 0), (4, 6, 1), (7, 9, 2)]
    assert [c.tool for c in columns[1:]] == ["edit", "test"]
    assert [c.total_cost_usd for c in columns] == pytest.approx([0.0135, 0.027, 1.0405])


def test_the_steps_before_a_held_call(store):
    title, before = steps_before(store, stuck_run(store).trace_id, 8, count=2)
    assert (title, [step.call.step for step in before]) == ("Fix the test", [6, 7, 8])
    assert steps_before(store, "unrecorded", 1) == ("", [])
