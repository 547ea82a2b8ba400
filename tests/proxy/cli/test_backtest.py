import asyncio
import json

import pytest

from collector.queries.reading import moment
from collector.store import Store
from loop_guard import guards
from loop_guard.records import AgentStarted, RunOpened
from tests.support.agent import Agent
from tests.support.replies import Turn
from tests.support.server import MODEL
from tests.support.stored import T0, span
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


async def backtested(proxy, *options):
    _, output, errors = await proxy.command("backtest", "--json", *options)
    assert not errors
    return json.loads(output)


async def test_a_total_budget_stops_where_the_live_proxy_does(proxy, provider, tmp_path):
    provider.script = failing_deploys
    free = f"[defaults]\n{UNGUARDED}\n"
    proxy.set_policy(free)
    cost_usd, second = (await play(proxy, "first"))["cost_usd"], await play(proxy, "second")
    tried = tmp_path / "tried.toml"
    tried.write_text(f"{proxy.config.read_text()}\n[total]\nmonthly_budget_usd = {1.5 * cost_usd}")
    reports = [
        await backtested(proxy, "--project=second", f"--config={tried}"),
        await backtested(proxy, "--project=total", f"--set=monthly_budget_usd={1.5 * cost_usd}"),
    ]
    changes = {"changes": {"monthly_budget_usd": 1.5 * cost_usd}}
    reports.append((await proxy.api("/api/policies/[total]/backtest", "POST", json=changes)).json)
    proxy.set_policy(f"{free}[total]\nmonthly_budget_usd = {3.5 * cost_usd}")
    await play(proxy, "third")
    live = await play(proxy, "fourth")
    for report in reports:
        found = [(stop["trace_id"], stop["rule"], stop["step"]) for stop in report["stops"]]
        assert found == [(second["trace_id"], live["stop_reason"], live["steps"])]
    assert [report["runs_tried"] for report in reports] == [1, 2, 2]


def stored_run(store, name, project, *at_s):
    """Each call costs a dollar."""
    head = (name, project, T0 + at_s[0] * 10**6)
    store.write([RunOpened(*head), AgentStarted(*head)])
    for step, second in enumerate(at_s, 1):
        call = span(name, step, T0 + second * 10**6, project, upstream="openai", model=MODEL, cost_nusd=10**9)
        store.write([call])


@pytest.mark.parametrize("table", ["defaults", "total"])
@pytest.mark.parametrize(("left_out", "step"), [("since", 1), ("until", 2), ("deleted", 3)])
def test_runs_that_are_not_replayed_still_use_up_a_budget(tmp_path, table, left_out, step):
    desk = Desk(tmp_path, f"[{table}]\ndaily_budget_usd = 4\n")
    with Store(desk.data_dir) as store:
        stored_run(store, "mine", "p", 100, 200, 300, 1000)
        times = (10, 20, 30) if left_out == "since" else (210, 220, 230)
        stored_run(store, "other", "q" if table == "total" else "p", *times)
        if left_out == "deleted":
            store.delete_run("other")
    options = {
        "since": [f"--since={moment(T0 + 50 * 10**6)}"],
        "until": [f"--until={moment(T0 + 150 * 10**6)}"],
    }
    report = json.loads(desk.run("backtest", "--project=p", "--json", *options.get(left_out, [])).stdout)
    assert [(stop["trace_id"], stop["step"]) for stop in report["stops"]] == [("mine", step)]


def test_the_report_names_the_total_and_what_was_not_tried(tmp_path):
    desk = Desk(tmp_path, "[total]\ndaily_budget_usd = 2\n")
    with Store(desk.data_dir) as store:
        stored_run(store, "mine", "p", 1, 3, 5)
        stored_run(store, "other", "q", 2, 4)
    told = desk.run("backtest", "--project=p").stdout
    assert "daily_budget_usd in [total]" in told and "also have stopped 1 run of other projects" in told
    assert "Not tried" not in told
    desk.take_in(transcript("a"))
    told = desk.run("backtest", "--project=imported", "--set=max_output_tokens=5").stdout
    assert "Not tried: max_output_tokens." in told
    assert "Not tried on 1 transcript, for lack of times: daily_budget_usd in [total]." in told


@pytest.mark.parametrize("capture", ["full", "metadata"])
async def test_the_report_says_when_a_pattern_had_no_arguments_to_read(proxy, provider, capture):
    provider.script = failing_deploys
    proxy.set_policy(f'[defaults]\n{UNGUARDED}\ncapture = "{capture}"')
    await play(proxy, "p")
    changes = {"tools.*.action": "deny", "tools.*.arguments": "."}
    review = (await proxy.api("/api/policies/p/backtest", "POST", json={"changes": changes})).json
    assert bool(review["unread_replies"]) == (not review["stops"]) == (capture == "metadata")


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
        report = await backtested(proxy, "--project=P", *(f"--set={change}" for change in changes))
        return [(stop["rule"], stop["step"]) for stop in report["stops"]]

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
