import pytest

from loop_guard.records import Event
from tests.support.replies import Turn
from tests.support.scripted import Scripted, result, user


def run_until_stopped(s, history, text=lambda n: f"page {n} of the manual", most=12, **caller):
    for n in range(most):
        s.now_us += 1_000_000
        arrival = s.place(history, **caller)
        if verdict := s.admit(arrival):
            return n, verdict.rule
        reply = s.answer(arrival, Turn(calls=[("read", {"page": len(history)})], input_tokens=1000))
        history += [message := reply["choices"][0]["message"], result(message, text(len(history)))]
    return most, None


@pytest.mark.parametrize(
    ("key", "value", "steps"),
    [
        ("max_steps", 3, 3),
        ("max_turn_steps", 4, 4),
        ("max_run_tokens", 5500, 5),
        ("max_run_seconds", 5.5, 6),
        ("allowed_models", '["gpt-*"]', 0),
    ],
)
def test_a_limit_stops_the_run_across_a_restart_until_it_is_lifted(key, value, steps):
    s, history = Scripted(f"[defaults]\n{key} = {value}"), [user("go")]
    assert run_until_stopped(s, history, run_id="r") == (steps, key)
    s.restart()
    assert run_until_stopped(s, history, run_id="r") == (0, key)
    assert len(s.of(Event)) == 1
    s.set_policy("")
    assert run_until_stopped(s, history, run_id="r") == (12, None)


def test_an_allowed_model_passes():
    assert run_until_stopped(Scripted('[defaults]\nallowed_models = ["mock-*"]'), [user("go")]) == (12, None)


def test_failures_count_only_in_a_row():
    s = Scripted('[defaults]\nmax_tool_failures = 3\nno_progress = "off"')
    assert run_until_stopped(s, [user("a")], lambda n: f"Error: no page {n}" if n % 3 else "ok") == (12, None)
    assert run_until_stopped(s, [user("b")], lambda n: f"Error: no page {n}") == (3, "max_tool_failures")
    assert s.of(Event)[0].steps == (1, 2, 3)


def test_a_persons_message_lifts_the_turn_cap_and_not_the_step_cap():
    s, history = Scripted("[defaults]\nmax_turn_steps = 2\nmax_steps = 3"), [user("go")]
    assert run_until_stopped(s, history) == (2, "max_turn_steps")
    assert run_until_stopped(s, [*history, user("Keep going.")]) == (1, "max_steps")


def test_the_parent_of_a_capped_sub_agent_is_stopped_too():
    s = Scripted("[defaults]\nmax_turn_steps = 3")
    _, reply = s.step([user("go")], Turn(calls=[("task", {"prompt": "Read."})]), run_id="r")
    assert run_until_stopped(s, [user("Read.")], run_id="r", agent="reader") == (3, "max_turn_steps")
    assert run_until_stopped(s, [user("go"), reply, result(reply)], run_id="r") == (0, "max_turn_steps")


def test_calls_in_flight_count_toward_the_step_cap():
    s = Scripted("[defaults]\nmax_steps = 2")
    first, second, third = (s.place([user(text)], run_id="r") for text in "abc")
    assert [s.admit(first), s.admit(second), s.admit(third).action] == [None, None, "wait"]
    s.fail(first)
    assert s.admit(s.place([user("c")], run_id="r")) is None


def test_observing_stops_nothing_and_tells_once():
    s = Scripted('[defaults]\nmax_steps = 2\nmode = "observe"')
    assert run_until_stopped(s, [user("go")]) == (12, None)
    assert [(event.kind, event.rule, event.step) for event in s.of(Event)] == [("would_stop", "max_steps", 2)]
