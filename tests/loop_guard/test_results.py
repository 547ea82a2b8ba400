import pytest

from loop_guard.records import ModelSpan, ToolSpan
from tests.support.replies import Turn
from tests.support.scripted import Scripted, result, user

LOOK = Turn(calls=[("look", {})])


def test_parallel_calls_are_paired_by_id_whatever_the_order():
    s = Scripted()
    _, reply = s.step([user("go")], Turn(calls=[("read", {"path": "a"}), ("test", {})]))
    read, test = (call["id"] for call in reply["tool_calls"])
    s.now_us += 2_000_000
    results = [
        {"role": "tool", "tool_call_id": i, "content": text}
        for i, text in [(test, "Error: no"), (read, "abc")]
    ]
    s.step([user("go"), reply, *results], Turn("Done."))
    assert [
        (t.name, t.result_chars, t.failed, t.siblings, round(t.duration_ms, -2)) for t in s.of(ToolSpan)
    ] == [
        ("test", 9, True, 2, 2000),
        ("read", 3, False, 2, 2000),
    ]


def test_a_result_that_is_sent_again_after_errors_has_one_span():
    s = Scripted()
    _, reply = s.step([user("go")], LOOK)
    for _ in range(10):
        retry = s.place([user("go"), reply, result(reply)])
        assert s.admit(retry) is None
        s.fail(retry)
        s.restart()
    s.step([user("go"), reply, result(reply)], Turn("Done."))
    assert len(s.of(ToolSpan)) == 1


def test_a_late_result_is_its_own_tools_and_takes_no_other_calls_place():
    s = Scripted("[defaults.tools.build]\nmax_result_chars = 100")
    _, build = s.step([user("go")], Turn(calls=[("build", {})]))
    history = [user("go"), build, result(build, "Running.")]
    _, look = s.step(history, LOOK)
    arrival = s.place([*history, look, result(build, "x" * 999), result(look, "abc")])
    assert [(r.tool, r.span and r.span.result_chars) for r in arrival.results] == [
        ("build", None),
        ("look", 3),
    ]
    assert list(arrival.edited) == [4]


def test_only_a_person_starts_a_turn():
    s, history = Scripted(), [user("go")]
    reminder = "<system-reminder>Use the todo list.</system-reminder>"
    for extra in (
        [],
        [user(reminder)],
        [user("9 steps left")],
        [user("8 steps left")],
        [user("Try the other file")],
        [],
    ):
        _, reply = s.step(history, LOOK)
        history += [reply, result(reply, str(len(history))), *extra]
    assert [span.turn for span in s.of(ModelSpan)] == [1, 1, 1, 2, 2, 3]


def picture(caption):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aW1hZ2U="}}
    return user([{"type": "text", "text": caption}, image])


def until_stopped(s, history, after_result=list):
    for _ in range(20):
        arrival = s.place(history)
        if s.admit(arrival):
            return
        reply = s.answer(arrival, LOOK)["choices"][0]["message"]
        history += [reply, result(reply, "Error: disabled"), *after_result()]
    pytest.fail("It was not stopped.")


@pytest.mark.parametrize("restart", [False, True])
def test_a_person_lifts_a_stop_after_a_screenshot_whose_caption_does_not(restart):
    s, history, captions = Scripted(), [user("go")], iter("abcdefghijklmnopqrst")
    until_stopped(s, history, lambda: [picture(f"Screenshot of page {next(captions)}")])
    if restart:
        s.restart()
    assert s.admit(s.place(history))
    assert s.admit(s.place([*history, user("Log in first.")])) is None


@pytest.mark.parametrize("message", [user("continue"), picture("Press this one.")])
def test_the_same_message_lifts_each_stop(message):
    s, history = Scripted(), [user("go")]
    for _ in range(3):
        until_stopped(s, history)
        history.append(message)
    assert max(span.turn for span in s.of(ModelSpan)) == 3


def test_a_caption_in_a_message_of_its_own_starts_no_turn():
    s, history, names = Scripted(), [user("go")], iter("abcdefghijklmnopqrst")
    until_stopped(s, history, lambda: [user(f"Image from call_{next(names)}:"), picture("")])
    assert len(s.of(ModelSpan)) == 5


def test_a_clients_count_does_not_lift_a_stop():
    s, history = Scripted(), [user("go")]
    until_stopped(s, history, lambda: [user(f"Step {len(history)} of 100.")])
    assert s.admit(s.place([*history[:-1], user("Step 99 of 100.")]))


@pytest.mark.parametrize(("said", "turns"), [("Final result processed.", 4), ("Wrong. Try again.", 2)])
def test_a_question_after_an_answer_that_was_handed_in_starts_a_turn(said, turns):
    s, history = Scripted(), [user("go")]
    for n in range(4):
        arrival, reply = s.step(history, Turn(calls=[("final_result", {"approved": True})]))
        history += [reply, result(reply, said), user(f"Is expense {4100 + n} allowed?")]
    assert arrival.run.turns == turns


def test_an_action_in_text_gets_a_span_once_it_was_run():
    s = Scripted()
    _, reply = s.step([user("go")], Turn("I will look.\n\n```bash\nls -la\n```"))
    assert not s.of(ToolSpan)
    s.step([user("go"), reply, user("<returncode>0</returncode>\n<output>a.py</output>")], Turn("Done."))
    assert [(t.name, t.in_text, t.arguments_excerpt.count("ls -la")) for t in s.of(ToolSpan)] == [
        ("bash", True, 1)
    ]
    assert [span.turn for span in s.of(ModelSpan)] == [1, 1]


def test_a_person_who_is_shown_code_makes_no_tool_span():
    s = Scripted()
    _, reply = s.step([user("How do I list files?")], Turn("Use this:\n\n```bash\nls -la\n```"))
    s.now_us += 20_000_000
    s.step([user("How do I list files?"), reply, user("Thanks, and hidden ones?")], Turn("Those too."))
    assert not s.of(ToolSpan)
    assert [span.turn for span in s.of(ModelSpan)] == [1, 2]
