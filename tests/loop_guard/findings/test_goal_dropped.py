import pytest

from tests.support.findings import Talk

TASK = "Move the invoices of March to the archive."


def begun():
    talk = Talk(task=TASK)
    for _ in range(4):
        talk.use()
    return talk


@pytest.mark.parametrize("stub", [[], [{"role": "user", "content": "[earlier messages removed]"}]])
def test_a_sliding_window_is_told_once(stub):
    talk = begun()
    for _ in range(3):
        talk.messages = stub + talk.messages[-4:]
        talk.use()
    assert [(found.rule, found.step) for found in talk.findings()] == [("goal_dropped", 5)]


@pytest.mark.parametrize("first", [TASK, f"It is 10:15. {TASK}", "So far: " + "the files were listed. " * 12])
def test_trimming_that_keeps_the_request_or_a_summary(first):
    talk = begun()
    talk.messages = [{"role": "user", "content": first}, *talk.messages[-4:]]
    assert talk.use().step == 5
    assert not talk.findings()


def test_a_summary_in_the_system_prompt():
    talk = begun()
    talk.messages, talk.fields["system"] = talk.messages[-4:], "You were archiving."
    talk.use()
    assert not talk.findings()
