from loop_guard.findings.folding import MAX_SUBJECTS
from tests.support.findings import Talk, tool


def wrong_calls(talk, names):
    """Keeps the history short, so that many steps are quick."""
    cost = 0
    for name in names:
        cost += talk.use(name).cost_nusd
        del talk.messages[1:-2]
    return cost


def test_a_thousand_repeats_are_few_records_that_add_up():
    talk = Talk(tools=[tool("read")])
    cost = wrong_calls(talk, ["reed"] * 1000)
    assert talk.cost("unknown_tool") >= cost * 0.8
    talk.finish()
    assert (talk.times("unknown_tool"), talk.cost("unknown_tool")) == (1000, cost)
    assert len(talk.findings()) < 35


def test_a_stop_writes_what_was_held_back():
    talk = Talk("max_steps = 50", tools=[tool("read")])
    cost = wrong_calls(talk, ["reed"] * 50)
    assert talk.finish() is None
    assert talk.cost("unknown_tool") == cost


def test_a_long_chat_does_not_write_on_each_turn():
    talk = Talk()
    for number in range(300):
        talk.step(text=f"Answer {number}", cut=True)
        talk.say(f"Question {number}")
    assert 240 <= talk.times("truncated_reply") <= 300
    assert len(talk.findings()) < 110


def test_subjects_are_bounded():
    talk = Talk(tools=[tool("read")])
    cost = wrong_calls(talk, [f"made_up_{number}" for number in range(300)])
    talk.finish()
    assert len({found.subject for found in talk.findings()}) == MAX_SUBJECTS + 1
    assert talk.cost("unknown_tool") == cost
