"""What must hold across waits, restarts and odd histories."""

import pytest

from loop_guard.records import ModelSpan
from loop_guard.settle import Ending
from tests.support.replies import Turn, chat
from tests.support.scripted import Scripted, result, user
from tests.support.server import MODEL

DAY_US = 86_400 * 1_000_000


def test_a_run_whose_first_call_waits_is_whole_after_a_crash():
    s = Scripted("[defaults]\ndaily_budget_usd = 1")
    s.admit(s.place({"model": MODEL, "max_tokens": 60_000, "messages": [user("Hold the money.")]}))
    waiting = s.place([user("A long one.")], run_id="r")
    assert s.engine.judge(waiting, s.now_us).action == "wait"
    s.step({"model": MODEL, "max_tokens": 50, "messages": [user("A short one.")]}, Turn("Hi."), run_id="r")
    s.restart()
    assert s.place([user("Again.")], run_id="r").run.spent_nusd == waiting.run.spent_nusd > 0


@pytest.mark.parametrize(("later_us", "joins"), [(60_000_000, True), (DAY_US, False)])
def test_a_stored_failure_is_retried_soon_or_not_at_all(later_us, joins):
    s = Scripted()
    failed = s.place([user("The nightly report.")])
    s.admit(failed)
    s.fail(failed)
    s.now_us += later_us
    s.restart()
    assert (s.place([user("The nightly report.")]).run.trace_id == failed.run.trace_id) == joins


def test_thinking_that_we_did_not_see_is_charged_after_a_hang_up():
    s = Scripted()
    arrival = s.place([user("Think hard.")])
    s.admit(arrival)
    stream = arrival.request.reader.open_stream(False)
    stream.feed(b"".join(chat(Turn("So"), {})[1][:2]))
    ending = Ending(outcome="aborted", duration_ms=60_100, first_token_ms=60_000, reply=stream.reply())
    s.end(arrival, ending)
    assert s.of(ModelSpan)[0].output_tokens > 4000


def test_a_nudge_stays_out_of_the_runs_other_conversations():
    s = Scripted('[defaults]\nno_progress = "nudge"')

    def play(task, tools):
        history = [user(task)]
        for tool in tools:
            call = {"id": "call_0", "type": "function", "function": {"name": tool, "arguments": "{}"}}
            reply = {"role": "assistant", "tool_calls": [call]}
            s.step(history, {"choices": [{"message": reply, "finish_reason": "tool_calls"}]}, run_id="r")
            history += [reply, result(reply)]
        return history

    healthy, stuck = play("Ann's task", "abcdefg"), play("Bo's task", "aaaaaa")
    s.restart()
    assert s.place(stuck, run_id="r").edited and not s.place(healthy, run_id="r").edited
