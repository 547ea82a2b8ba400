import logging

import pytest
from aiohttp import web

from loop_guard.capture import captured, in_sample
from loop_guard.config.schema import Policy
from loop_guard.records import ReportedSpan, RunOpened
from loop_guard.run_ids import tightened
from tests.support.agent import Agent
from tests.support.privacy import written
from tests.support.replies import Turn

TOKEN = "ghp_" + "Zq7" * 12
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "read",
            "description": "PRIVATE",
            "parameters": {"type": "object", "properties": {"path": {"type": "integer"}}},
        },
    }
]


@pytest.mark.parametrize("capture", ["metadata", "full"])
async def test_metadata_keeps_no_text_while_cuts_nudges_and_stops_outlive_a_restart(
    proxy, provider, capture, caplog
):
    caplog.set_level(logging.INFO, "loop_guard")
    proxy.set_policy(
        f'[defaults]\ncapture = "{capture}"\nno_progress = "nudge"\nmax_tool_result_chars = 300\n'
        '[defaults.tools.wipe]\naction = "deny"'
    )
    provider.play(Turn("PRIVATE reply", [("read", {"path": "PRIVATE"})]))
    agent = Agent(proxy, task="PRIVATE task", fields={"tools": TOOLS})
    agent.history.insert(0, {"role": "system", "content": "PRIVATE system"})
    result = "Error: PRIVATE result " * 100
    await agent.loop(result, most=2)
    cut, seen = provider.seen[-1].json["messages"][3], await written(proxy)
    await proxy.restart()
    assert (await agent.loop(result)).status == 403
    assert "truncated" in cut["content"] and provider.seen[-1].json["messages"][3] == cut
    assert [e["action"] for e in (await proxy.run(agent.trace_id))["events"]] == ["nudge", "stop"]

    provider.play(Turn(calls=[("wipe", {"path": "PRIVATE"})]))
    assert (await Agent(proxy, task="PRIVATE too").step()).status == 403
    provider.script = lambda _: web.json_response({"error": {"message": "Bad input: PRIVATE"}}, status=400)
    assert (await Agent(proxy, task="PRIVATE again").step()).status == 400
    await proxy.post(b'{"messages": PRIVATE')
    seen += await written(proxy) + caplog.text
    await proxy.stop()
    seen += str([path.read_bytes() for path in proxy.data_dir.rglob("*") if path.is_file()])
    assert ("PRIVATE" in seen) == (capture == "full")


@pytest.mark.parametrize("masks", [True, False])
async def test_secrets_are_masked_in_the_store_and_not_upstream(proxy, provider, masks):
    proxy.set_policy("[defaults]\n" + ("mask_patterns = ['ACME-\\d+']" if masks else "mask_secrets = false"))
    text = f"Use {TOKEN} for ACME-4711"
    provider.play(Turn(text, [("login", {"with": text})]), Turn("Done."))
    agent = Agent(proxy, task=text)
    await agent.loop(text * 50)
    assert provider.seen[-1].json["messages"][-1]["content"] == text * 50
    assert agent.history[1]["content"] == text
    seen = await written(proxy)
    assert (TOKEN in seen, "ACME-4711" in seen) == (not masks, not masks)
    assert (await proxy.run(agent.trace_id))["title"] == ("Use ghp_[masked] for [masked]" if masks else text)


def test_a_title_is_masked_before_it_is_shortened():
    (opened,) = captured([RunOpened("t", "p", 0, "x" * 105 + " " + TOKEN)], Policy(), ())
    assert opened.title.endswith(" ghp_[masked]")


def test_a_reported_spans_name_is_masked_under_any_capture():
    (span,) = captured([ReportedSpan("t", "p", 0, name=f"GET {TOKEN}")], Policy(capture="metadata"), ())
    assert span.name == "GET ghp_[masked]"


def test_a_reported_spans_attributes_stay_an_object():
    span = ReportedSpan("t", "p", 0, attributes='{"a":"ACME","b":1}')
    captured([span], Policy(mask_patterns=("ACME", '"b":')), ())
    assert span.attributes == '{"a":"[masked]","b":1}'


def test_the_sample_is_even_over_ids_that_are_not_random():
    ids = [f"{number:032x}" for number in range(20_000)]
    counts = [sum(in_sample(i, Policy(sample_rate=rate)) for i in ids) for rate in (0, 0.01, 1)]
    assert counts == [0, pytest.approx(200, abs=50), 20_000]


def test_a_runs_own_limits_keep_an_observed_projects_privacy():
    privacy = {"capture": "sampled", "sample_rate": 0.5, "mask_secrets": False, "mask_patterns": ("x",)}
    policy = tightened(Policy(mode="observe", **privacy), "run~steps3")
    assert {key: getattr(policy, key) for key in privacy} == privacy
