import pytest

from collector.queries.reading import NotFound
from collector.queries.step import step_detail, step_prompt
from loop_guard.calls import Message
from tests.support.scenes import Scene, stuck_run


def test_a_repeated_step_is_compared_with_the_one_it_repeats(store):
    step = step_detail(store, stuck_run(store).trace_id, 5)
    [tool] = step.tools
    assert tool.arguments_diff == []
    assert [(line.change, line.text) for line in tool.result_diff] == [
        ("same", "FAILED test_a"),
        ("removed", "1 failed in 0.0s"),
        ("added", "1 failed in 0.1s"),
    ]
    assert [message.role for message in step.new_messages] == ["tool"]


def test_what_a_window_has_moved_and_a_reply_in_parts_are_no_news(store):
    scene = Scene(store)
    old, part, call, new = (
        scene.keep(Message(role, text))
        for role, text in [("user", "old"), ("assistant", "part"), ("assistant", "call"), ("user", "new")]
    )
    scene.finish(prompt_added=new + old).finish(prompt_keep=0, prompt_added=old + part + call + new)
    assert [message.text.text for message in step_detail(store, scene.trace_id, 2).new_messages] == ["new"]


def test_a_long_result_keeps_its_start_and_its_end(store):
    scene = Scene(store)
    scene.step("read", result="start" + "." * 990 + "end!!")
    result = step_detail(store, scene.trace_id, 1, max_chars=100).tools[0].result
    assert (result.text[:5], result.left_out, result.tail[-5:]) == ("start", 900, "end!!")
    assert len(result.text + result.tail) == 100


def test_the_prompt_is_rebuilt_for_each_agent_and_after_history_is_dropped(store):
    scene = Scene(store, "Main task")
    scene.step("read", result="one")
    scene.agent(1, "Sub task", kind="sub")
    scene.finish(agent=1)
    scene.step("read", result="two")
    scene.finish(prompt_keep=1)

    def texts(step):
        messages = step_prompt(store, scene.trace_id, step).messages
        return [m.results[0].text.text if m.results else m.text.text for m in messages if not m.calls]

    assert [texts(step) for step in (2, 3, 4)] == [["Sub task"], ["Main task", "one"], ["Main task", "two"]]


def test_content_that_was_not_kept_is_none(store):
    trace_id = stuck_run(store, capture=False).trace_id
    step = step_detail(store, trace_id, 5)
    assert (step.content_kept, step.reply, step.tools[0].result, step.tools[0].result_diff) == (
        False,
        None,
        None,
        None,
    )
    assert step_prompt(store, trace_id, 2).messages == [None] * 3
    with pytest.raises(NotFound, match="no step 10"):
        step_detail(store, trace_id, 10)
