import pytest

from loop_guard.toolsets import Toolsets
from tests.support.findings import Talk, tool
from tests.support.wire import ANTHROPIC, GEMINI, RESPONSES, Driver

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


DECLARED = {"functionDeclarations": [{"name": "multiply"}]}


@pytest.mark.parametrize(
    ("path", "tools", "name", "is_unknown"),
    [
        (GEMINI, [{"computerUse": {}}, DECLARED], "click_at", False),
        (GEMINI, [{"computer_use": None} | DECLARED], "click_at", True),
        (ANTHROPIC, [{"type": "browser_toolset_20260801"}, *TOOLS], "navigate", False),
        (ANTHROPIC, [{"type": "mcp_toolset"}, *TOOLS], "navigate", True),
        (RESPONSES, [{"type": "video_read", "execution": "client"}], "video_metadata", False),
    ],
)
def test_the_providers_own_actions_are_on_offer(path, tools, name, is_unknown):
    toolset = Toolsets().read(Driver(path).request(tools=tools))
    assert toolset.validate(name, {})[0] == ("unknown_tool" if is_unknown else "unchecked")
