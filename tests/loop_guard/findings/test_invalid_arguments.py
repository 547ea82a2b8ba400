from tests.support.findings import Talk, tool

TOOLS = [tool("read", path="string")]


def test_a_bad_call_costs_its_share_of_the_step_and_its_value_is_only_in_the_excerpt():
    talk = Talk(tools=TOOLS)
    span = talk.step(("read", {"path": "a"}), ("read", {"path": 4711}))
    (found,) = talk.findings()
    assert (found.rule, found.step, found.subject) == ("invalid_arguments", 1, "read")
    assert found.cost_nusd == span.cost_nusd // 2
    assert "4711" in found.excerpt and "4711" not in found.message


def test_a_field_that_the_schema_does_not_forbid_is_fine():
    talk = Talk(tools=TOOLS)
    talk.step(("read", {"path": "a", "lines": 3}))
    assert not talk.findings()


def test_arguments_that_the_output_limit_cut_are_told_as_that_alone():
    talk = Talk(tools=TOOLS)
    talk.step(("read", {}), cut=True)
    assert [found.rule for found in talk.findings()] == ["truncated_reply"]
