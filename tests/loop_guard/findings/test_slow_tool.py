import pytest

from tests.support.findings import Talk


def test_a_tool_that_takes_minutes():
    talk = Talk()
    talk.use("export", after_s=150)
    talk.finish()
    (found,) = talk.findings()
    assert (found.rule, found.step, found.message) == ("slow_tool", 1, "`export` took 150 s to return.")


def test_calls_side_by_side_share_one_finding():
    talk = Talk()
    talk.step(("read", {}), ("export", {}))
    talk.answer("ok", "ok", after_s=150)
    talk.finish()
    assert [found.subject for found in talk.findings()] == ["export, read"]


@pytest.mark.parametrize(
    ("name", "seconds", "rule"),
    [
        ("export", 119, ""),
        ("export", 4000, ""),
        ("wait_for_job", 150, ""),
        ("AskUserQuestion", 150, ""),
        ("export", 150, "polls = true"),
        ("export", 150, 'action = "approve"'),
    ],
)
def test_time_that_is_short_or_not_the_tools_fault(name, seconds, rule):
    talk = Talk(f"[defaults.tools.export]\n{rule}")
    talk.use(name, after_s=seconds)
    talk.finish()
    assert not talk.findings()
