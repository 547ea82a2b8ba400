from collector.queries.handoff import handoff
from tests.support.scenes import Scene, stuck_run


def test_a_stopped_run_is_handed_over_with_its_last_result(store):
    view = handoff(store, stuck_run(store).trace_id)
    assert (view.goal, view.stop_reason) == ("Fix the test", "no_progress")
    assert view.last_error == "test, step 9: FAILED test_a\n1 failed in 0.3s"
    assert [call.outcome for call in view.calls[:3]] == ["ok", "ok", "failed"]
    assert [message.role for message in view.history] == ["user", *["assistant", "tool"] * 9]
    assert view.history[-1].results[0].call_id == view.history[-2].calls[0].id


def test_the_history_is_the_leading_agents_even_when_a_sub_agent_spoke_last(store):
    scene = Scene(store, "Main task")
    scene.call("delegate")
    scene.agent(1, "Sub task", kind="sub")
    scene.step("read", agent=1)
    view = handoff(store, scene.trace_id)
    assert [message.text for message in view.history] == ["Main task", ""]
    assert [(call.tool, call.outcome) for call in view.calls] == [("delegate", "pending"), ("read", "ok")]


def test_without_content_the_calls_remain_and_the_gap_is_counted(store):
    view = handoff(store, stuck_run(store, capture=False).trace_id)
    assert (view.goal, view.history, view.messages_not_kept, len(view.calls)) == ("", [], 19, 9)
    assert handoff(store, Scene(store).trace_id).history == []
