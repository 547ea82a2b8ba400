import pytest

from tests.support.findings import Talk


@pytest.mark.parametrize("result", ['{"success": false, "code": 7}', "Error: connection refused", "HTTP 503"])
def test_a_failure_sent_as_an_ordinary_result(result):
    talk = Talk()
    talk.use("get_order", result=result)
    talk.use()
    (found,) = talk.findings()
    assert (found.rule, found.step, found.subject, found.excerpt) == (
        "hidden_tool_error",
        1,
        "get_order",
        result,
    )


@pytest.mark.parametrize(
    ("name", "result", "flagged"),
    [
        ("get_order", "Error: connection refused", True),
        ("get_order", '{"error": null, "id": 7}', False),
        ("bash", "Exit code 2\n1 failed", False),
        ("search_mail", "ValueError: No messages found.", False),
        ("read", "a line of a log\n" * 200 + "KeyError: 'x'", False),
    ],
)
def test_near_misses(name, result, flagged):
    talk = Talk()
    talk.use(name, result=result, is_error=flagged)
    talk.use()
    assert not talk.findings()


def test_it_is_told_although_the_call_that_brings_it_is_refused():
    talk = Talk("max_steps = 1")
    talk.use("get_order", result="Error: connection refused")
    assert talk.finish() is None
    assert talk.finish() is None
    assert talk.times("hidden_tool_error") == 1
