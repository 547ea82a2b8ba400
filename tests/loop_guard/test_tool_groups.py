"""Tools in a namespace or a toolset, from the wire to the ruling."""

import msgspec
import pytest

from loop_guard.backtest import PastRun, backtest
from loop_guard.calls import Message, ToolCall
from loop_guard.grouping.search import Caller
from loop_guard.history import stored_form
from loop_guard.records import Content, RunOpened, ToolSpan
from loop_guard.tool_rules import rule_on_reply
from loop_guard.toolsets import Toolsets
from tests.support.offline import UPSTREAM, Offline
from tests.support.wire import ANTHROPIC, RESPONSES, Driver

responses = Driver(RESPONSES)
LABELS = """[defaults.tools]
crm.labels = ["private", "untrusted"]
"mail.send".labels = ["outbound"]
"""


def namespace(group, required):
    schema = {"type": "object", "required": [required]}
    tools = [{"type": "function", "name": "get", "parameters": schema}]
    return {"type": "namespace", "name": group, "tools": tools}


TOOLS = [namespace("crm", "customer"), namespace("billing", "invoice")]


def call(group, name="get"):
    item = {"type": "function_call", "call_id": "c1", "name": name, "arguments": '{"customer":1}'}
    return item | {"namespace": group}


def step(offline, *output, **fields):
    body = {"model": "m", "input": "hi"} | fields
    return offline.call(RESPONSES, body, {"id": "resp_1", "status": "completed", "output": output}, run="r")


def test_the_group_is_read_from_whole_and_streamed_calls():
    custom = {"type": "custom_tool_call", "name": "get", "namespace": "crm"}
    assert [responses.message(it).calls[0].full_name for it in (call("crm"), custom)] == ["crm.get"] * 2
    block = {"type": "tool_use", "id": "t", "name": "type", "input": {}, "toolset_name": "computer"}
    claude = Driver(ANTHROPIC)
    streamed = claude.stream({"type": "content_block_start", "index": 0, "content_block": block})
    for message in (streamed.message, claude.message({"role": "assistant", "content": [block]})):
        assert message.calls == (ToolCall("type", "{}", "t", "computer"),)


def test_an_echo_without_the_group_is_the_same_message():
    (key, body), (bare_key, bare) = (stored_form(responses.message(call(it))) for it in ("crm", None))
    assert key == bare_key and b"group" not in bare
    assert [msgspec.json.decode(it, type=Message).calls[0].group for it in (body, bare)] == ["crm", ""]


@pytest.mark.parametrize(
    ("tools", "group", "expected"),
    [
        (TOOLS, "crm", "valid"),
        (TOOLS, "billing", "invalid"),
        (TOOLS, None, "unchecked"),
        (TOOLS[1:], None, "invalid"),
    ],
)
def test_arguments_are_checked_against_the_tool_of_their_group(tools, group, expected):
    assert step(Offline(), call(group), tools=tools).calls[0].validation == expected


def test_a_toolsets_member_is_not_the_clients_tool_of_that_name():
    tools = [{"type": "computer_toolset_20260801"}, {"name": "type", "input_schema": {"required": ["a"]}}]
    toolset = Toolsets().read(Driver(ANTHROPIC).request(tools=tools))
    assert [toolset.validate("type", {}, group)[0] for group in ("computer", "")] == ["unchecked", "invalid"]


@pytest.mark.parametrize(
    ("group", "restart", "later", "held"),
    [
        ("crm", False, {}, True),
        ("billing", False, {"tools": TOOLS}, False),
        ("crm", True, {"tools": TOOLS}, True),
        ("crm", True, {"input": [call("crm")]}, True),
    ],
)
def test_a_label_on_a_group_counts_for_its_tools(group, restart, later, held):
    offline = Offline(LABELS)
    step(offline, call(group), tools=TOOLS)
    if restart:
        offline.restart()
    body = {"model": "m", "input": "go on"} | later
    arrival = offline.arrive(RESPONSES, body, Caller(project="p", run_id="r"), UPSTREAM)
    assert bool(rule_on_reply(arrival, responses.message(call("mail", "send")), 2)) == held


def test_a_backtest_sees_the_groups():
    offline = Offline()
    step(offline, call("crm"))
    step(offline, call("mail", "send"), input="go on")
    replies = {kept.key: msgspec.json.decode(kept.body, type=Message) for kept in offline.of(Content)}
    runs = [PastRun(offline.of(RunOpened)[0], offline.records, True, replies)]
    offline.set_policy(LABELS)
    assert backtest(runs, offline.config, "p", lambda *_: None, ()).approvals == 1
    offline.set_policy("defaults.tools.crm.action = 'deny'")
    assert [stop.step for stop in backtest(runs, offline.config, "p", lambda *_: None, ()).stops] == [1]


MCP = [{"type": "mcp", "server_label": "github"}, {"type": "function", "name": "other"}]
ASKS = {"type": "mcp_approval_request", "server_label": "github", "name": "merge_pr", "arguments": "{}"}


@pytest.mark.parametrize("name", ["github", "merge_pr"])
def test_an_mcp_call_that_waits_for_the_client_is_ruled_on(name):
    offline = Offline(f"defaults.tools.{name}.action = 'deny'")
    arrival = offline.arrive(RESPONSES, {"input": "hi", "tools": MCP}, Caller(project="p"), UPSTREAM)
    assert rule_on_reply(arrival, responses.reply({"output": [ASKS]}).message, 1).action == "deny"


def test_approved_mcp_calls_are_one_healthy_run():
    offline, history = Offline(), [{"role": "user", "content": "Merge it when it is green."}]
    for number in range(30):
        asked = f"mcpr_{number:048x}"
        output = [{"type": "mcp_call", "output": "..."}] * bool(number) + [ASKS | {"id": asked}]
        body = {"model": "m", "input": history, "tools": MCP}
        span = offline.call(RESPONSES, body, {"status": "completed", "output": output})
        history += [*output, {"type": "mcp_approval_response", "approval_request_id": asked, "approve": True}]
    assert (span.step, len(offline.of(ToolSpan)), offline.findings()) == (30, 29, [])
