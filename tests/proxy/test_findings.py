import pytest
from aiohttp import web

from loop_guard.findings import RULES, unknown_tool
from tests.support.agent import Agent
from tests.support.replies import APIS, Turn

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}
SEND = {"name": "send_email", "parameters": SCHEMA}
TOOLS = {
    "chat": [{"type": "function", "function": SEND}],
    "responses": [{"type": "function", **SEND}],
    "anthropic": [{"name": "send_email", "input_schema": SCHEMA}],
    "gemini": [{"functionDeclarations": [SEND]}],
}


def sends(to, name="send_email"):
    return Turn(calls=[(name, {"to": to})])


async def findings(proxy, agent):
    return {found["rule"]: found for found in (await proxy.run(agent.trace_id))["findings"]}


@pytest.mark.parametrize(("api", "only_new"), [*((api, False) for api in APIS), ("responses", True)])
async def test_a_careless_run_on_each_format(proxy, provider, api, only_new):
    provider.play(sends("a"), sends("a"), sends(7), sends("a", "sendEmail"), Turn("It is", cut=True))
    agent = Agent(proxy, api, only_new=only_new, fields={"tools": TOOLS[api]})
    await agent.loop()
    assert {rule: found["step"] for rule, found in (await findings(proxy, agent)).items()} == {
        "duplicate_action": 2,
        "invalid_arguments": 3,
        "unknown_tool": 4,
        "truncated_reply": 5,
    }


async def test_repeats_are_folded_and_metadata_capture_keeps_no_text(proxy, provider):
    proxy.set_policy('[defaults]\ncapture = "metadata"\nno_progress = "off"')
    provider.play(*[sends(4711)] * 12, Turn("I give up."))
    agent = Agent(proxy, fields={"tools": TOOLS["chat"]})
    await agent.loop("Error: bad address")
    (found,) = (await findings(proxy, agent)).values()
    assert (found["step"], found["count"], found["excerpt"]) == (1, 12, "")
    assert found["cost_usd"] == pytest.approx(12 * (100 * 3 + 20 * 15) / 1e6)
    assert "4711" not in found["message"]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_upstreams_retry_after_reaches_the_rule(proxy, provider, stream):
    provider.script = lambda seen: web.json_response({}, status=429, headers={"Retry-After": "600"})
    agent = Agent(proxy, fields={"stream": stream})
    await agent.step()
    await agent.step()
    assert "600 s" in (await findings(proxy, agent))["ignored_retry_after"]["message"]


async def test_a_faulty_rule_loses_no_call_and_no_other_finding(proxy, provider, monkeypatch, caplog):
    def fail(*arguments):
        raise RuntimeError("the user's words")

    monkeypatch.setattr(unknown_tool, "get_close_matches", fail)
    provider.play(sends("a", "mail"), Turn(calls=[("mail", {})], cut=True), Turn("Bye."))
    agent = Agent(proxy, fields={"tools": TOOLS["chat"]})
    assert (await agent.loop()).status == 200
    assert (await proxy.run(agent.trace_id))["steps"] == 3
    assert list(await findings(proxy, agent)) == ["truncated_reply"]
    assert caplog.text.count("unknown_tool failed with RuntimeError") == 1
    assert "the user's words" not in caplog.text


def test_each_rule_is_documented(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "findings.md").read_text()
    assert not [rule for rule in RULES if f"| `{rule.__name__.rpartition('.')[2]}` |" not in page]
