from tests.support.findings import Talk, tool

TOOLS = [tool("read_file"), tool("run_tests")]


def test_it_names_the_nearest_tool():
    talk = Talk(tools=TOOLS)
    span = talk.step(("readFile", {}))
    (found,) = talk.findings()
    assert (found.rule, found.subject, found.cost_nusd) == ("unknown_tool", "readFile", span.cost_nusd)
    assert "`read_file`" in found.message


def test_no_tool_is_suggested_when_none_is_near():
    talk = Talk(tools=TOOLS)
    talk.step(("zzz", {}))
    assert "nearest" not in talk.findings("unknown_tool")[0].message


def test_nothing_is_unknown_when_the_request_lists_no_tools():
    talk = Talk()
    talk.step(("readFile", {}))
    assert not talk.findings()
