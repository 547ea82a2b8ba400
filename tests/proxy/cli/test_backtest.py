import asyncio
import json

import pytest

from loop_guard import guards
from tests.support.agent import Agent
from tests.support.replies import Turn
from tests.support.transcripts import Desk, transcript

UNGUARDED = 'no_progress = "off"'
CASES = {
    "max_steps": {"max_steps": 4},
    "max_turn_steps": {"max_turn_steps": 3},
    "max_run_tokens": {"max_run_tokens": 9_950},
    "max_run_seconds": {"max_run_seconds": 0},
    "max_tool_failures": {"max_tool_failures": 2},
    "allowed_models": {"allowed_models": ["other"]},
    "no_progress": {"no_progress": "stop"},
    "no_progress strict": {"no_progress": "stop", "no_progress_rule": "strict"},
    "no_progress nudge": {"no_progress": "nudge"},
    "run_budget_usd": {"run_budget_usd": 0.05},
    "hourly_budget_usd": {"hourly_budget_usd": 0.03},
    "daily_budget_usd": {"daily_budget_usd": 0.08},
    "monthly_budget_usd": {"monthly_budget_usd": 0.11},
    "tools": {"tools.deploy.action": "deny"},
}


def failing_deploys(seen):
    done = sum(message["role"] == "assistant" for message in seen.json["messages"])
    calls = [("read", {"page": done})] if done < 3 else [("deploy", {})] if done < 19 else []
    return Turn("Working.", calls, input_tokens=1000 * (done + 1))


async def play(proxy, project):
    agent = Agent(proxy, project=project)
    await agent.loop(lambda name, arguments: f"Page {arguments}" if arguments else "Error: no such host")
    return await proxy.run(agent.trace_id)


def test_every_guard_has_a_case():
    modules = {guard.__module__.rpartition(".")[2] for guard in guards.GUARDS}
    assert all(any(case.endswith(module) for case in CASES) for module in modules)


@pytest.mark.parametrize("capture", ["full", "metadata"])
async def test_a_backtest_stops_where_the_live_proxy_does(proxy, provider, capture):
    provider.script = failing_deploys
    tables = "".join(
        f'[projects."{case}"]\n' + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        for case, keys in CASES.items()
    )
    proxy.set_policy(f'[defaults]\n{UNGUARDED}\ncapture = "{capture}"\n{tables}')
    whole = await play(proxy, "free")
    assert (whole["state"], whole["steps"]) == ("finished", 20)

    for case, changes in CASES.items():
        live = await play(proxy, case)
        review = await proxy.api("/api/policies/free/backtest", "POST", json={"changes": changes})
        [stop] = review.json["stops"]
        assert (case, stop["rule"], stop["step"]) == (case, case.split()[0], live["steps"])
        assert live["stop_reason"] == stop["rule"] and stop["finished_well"]
        assert stop["saved_usd"] == pytest.approx(whole["cost_usd"] - (live["cost_usd"] or 0))


async def test_time_and_patterns_on_arguments_from_the_command_line_beside_a_server(proxy, provider):
    async def slow_third_reply(seen):
        await asyncio.sleep(0.3 if len(seen.json["messages"]) == 5 else 0)
        return failing_deploys(seen)

    provider.script = slow_third_reply
    proxy.set_policy(f"[defaults]\n{UNGUARDED}")
    calls = [span for span in (await play(proxy, "p"))["spans"] if span["kind"] == "model"]
    seconds = [float(call["started_at"][17:-1]) for call in calls]
    limit = (seconds[2] - seconds[0]) % 60 + 0.15

    async def stop_under(*changes):
        options = [f"--set={change}" for change in changes]
        _, output, errors = await proxy.command("backtest", "--project=P", "--json", *options)
        assert not errors
        return [(stop["rule"], stop["step"]) for stop in json.loads(output)["stops"]]

    assert await stop_under(f"max_run_seconds={limit}") == [("max_run_seconds", 3)]
    assert await stop_under("tools.read.action=deny", 'tools.read.arguments="page":1') == [("tools", 2)]


def test_the_report_on_imported_runs(tmp_path):
    desk = Desk(tmp_path)
    results = [f"{number} stones " * 300 for number in range(6)]
    desk.take_in(
        transcript(*results, success=True, task="Long \x1b[2J and good"),
        transcript(*results[:4], success=False),
        transcript("a", success=True),
    )
    before = desk.config.read_text()
    arguments = ["backtest", "--project=imported", "--set=max_steps=3", "--set=max_tool_result_chars=500"]
    told, report = desk.run(*arguments).stdout, json.loads(desk.run(*arguments, "--json").stdout)
    assert "would have stopped 2 of them" in told and "1 of the 2 that had finished well" in told
    assert "3 of 7" in told and "Cutting 6 tool results" in told and "\x1b" not in told
    assert [(stop["steps"], stop["finished_well"]) for stop in report["stops"]] == [(7, True), (5, False)]
    [(later_usd,)] = desk.sql("SELECT sum(cost_usd) FROM spans WHERE step > 3")
    assert report["saved_usd"] == pytest.approx(later_usd)
    assert desk.config.read_text() == before


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--set=max_steps", "KEY=VALUE"),
        ("--set=max_step=3", "max_steps"),
        ("--config=nowhere.toml", "no policy file"),
        ("--project=other", "Projects in the store: imported"),
    ],
)
def test_a_mistake_is_named(tmp_path, option, cause):
    desk = Desk(tmp_path)
    desk.take_in(transcript("a"))
    result = desk.run("backtest", "--project=imported", option)
    assert result.exit_code == 1 and cause in result.stderr


def test_the_report_leaves_out_good_runs_when_there_were_none(tmp_path):
    desk = Desk(tmp_path)
    desk.take_in(transcript("a", "b", "c", success=False))
    told = desk.run("backtest", "--project=imported", "--set=max_steps=1").stdout
    assert "would have stopped 1 of them" in told and "had finished well" not in told
