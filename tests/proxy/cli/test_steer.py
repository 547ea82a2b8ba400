import json
import re

import pytest

from tests.support.agent import Agent
from tests.support.people import audit, command
from tests.support.replies import Turn
from tests.support.server import until


async def test_the_command_in_a_refusal_lets_the_run_go_on(proxy, provider):
    proxy.set_policy("[defaults]\nmax_steps = 1\nrun_budget_usd = 0.1")
    provider.play(Turn(calls=[("look", {})], output_tokens=6600), Turn("Done."))
    agent = Agent(proxy)
    got = await agent.loop()
    assert "will stop again" in (await command(proxy, "resume", "last"))[1]
    for option in ("--steps", "--budget"):
        words = re.search(r"`loop-guard (.*?)`", got.error.replace("\u2060", ""))[1].split()
        code, output = await command(proxy, *words[:-1], "1")
        assert (words[-2], code, "will stop again" in output) == (option, 0, False)
        got = await agent.step()
    assert (got.status, len(agent.trace_ids)) == (200, 1)


@pytest.mark.parametrize("front", ["reverse", "cluster"])
@pytest.mark.parametrize(
    ("table", "key", "low", "high"),
    [
        ("defaults", "max_steps", "1", "2"),
        ("defaults", "run_budget_usd", "0.1", "1"),
        ("defaults", "daily_budget_usd", "0.1", "1"),
        ("total", "monthly_budget_usd", "0.1", "1"),
        ("defaults", "allowed_models", '["other"]', '["*"]'),
    ],
)
async def test_resume_warns_only_while_the_limit_is_in_the_way(proxy, provider, table, key, low, high):
    provider.play(Turn(calls=[("look", {})], output_tokens=6600), Turn("Done."))
    agent = Agent(proxy, run="job")
    proxy.set_policy(f"[{table}]\n{key} = {low}")
    await agent.loop()
    for value, status in ((low, 403), (high, 200)):
        proxy.set_policy(f"[{table}]\n{key} = {value}")
        await proxy.server.control.budgets()  # a hub first takes in what its proxies have recorded
        output = (await command(proxy, "resume", "last"))[1]
        warned = "will stop again" in output and key in output
        assert (warned, "It goes on" in output) == (status == 403, status == 200)
        assert (await agent.step()).status == status


@pytest.mark.parametrize(
    ("policy", "grant", "words"),
    [
        ("run_budget_usd = 0.1", ["--budget", "0.0001"], "will stop again"),
        ("max_turn_steps = 1", [], "It goes on"),
        ("max_turn_steps = 1\nmax_steps = 1", [], "will stop again. The run has taken 1 step"),
        ("max_run_tokens = 6000", [], "will stop again"),
    ],
)
async def test_resume_judges_the_run_as_it_is_afterwards(proxy, provider, policy, grant, words):
    proxy.set_policy(f"[defaults]\n{policy}")
    provider.play(Turn(calls=[("look", {})], output_tokens=6600), Turn("Done."))
    await Agent(proxy).loop()
    assert words in (await command(proxy, "resume", "last", *grant))[1]


async def test_resume_promises_nothing_for_a_call_that_was_too_large(proxy):
    proxy.set_policy("[defaults]\nmax_run_tokens = 1")
    await Agent(proxy).step()
    output = (await command(proxy, "resume", "last"))[1]
    assert "max_run_tokens is 1" in output and "It goes on" not in output


@pytest.mark.parametrize(
    ("project", "scope"),
    [("shop", ["last"]), ("a/b?é", ["--project", "A/b?É"]), ("..", ["--project", ".."]), ("shop", ["--all"])],
)
async def test_stop_and_resume(proxy, project, scope):
    agent = Agent(proxy, run="job", headers={"x-loop-guard-project": project})
    await agent.step()
    for act, status in (("stop", 403), ("resume", 200)):
        code, output = await command(proxy, act, *scope)
        assert (code, (await agent.step()).status, "Check its name" in output) == (0, status, False)
    assert await audit(proxy) == [("stop", "cli"), ("resume", "cli")]


async def test_mistakes_get_one_line(proxy):
    mistakes = {
        "stop": "Give one of",
        "stop last --all": "Give one of",
        "stop ../everything": "Give a run's id",
        "resume last --budget nan": "--budget must be",
        "resume --all --steps 3": "Only a run can be granted",
    }
    failures = {
        "stop abc": "No run has the id abc",
        "resume --project shop": "is not stopped",
        "handoff last": "There are no runs yet",
    }
    for words, problem in (mistakes | failures).items():
        code, output = await command(proxy, *words.split())
        assert (code, problem in output, output.count("\n")) == (2 if words in mistakes else 1, True, 1), (
            words
        )
    assert "Check its name" in (await command(proxy, "stop", "--project", "shpo"))[1]
    await proxy.stop()
    assert "No server runs" in (await command(proxy, "stop", "--all"))[1]


async def test_handoff_and_audit_say_the_same_with_and_without_a_server(proxy, provider):
    provider.play(Turn("\x1b]0;title\x07Looking.", [("look", {"at": "x"})]))
    agent = Agent(proxy, task="Find the fault.")
    await agent.loop("a result", most=2)
    await command(proxy, "stop", "last")
    proxy.set_policy("[defaults]\nmax_steps = 9")

    async def outputs():
        commands = ("handoff last", f"handoff {agent.trace_id[:6]} --json", "audit", "audit --json --limit 1")
        return [(await command(proxy, *words.split()))[1] for words in commands]

    markdown, as_json, log, newest = served = await outputs()
    for part in ("Find the fault.", "A person stopped this run.", "a result", r"\x1b]0;title\x07Looking."):
        assert part in markdown
    assert json.loads(as_json)["history"][1]["text"] == "\x1b]0;title\x07Looking."
    assert re.search(
        rf"policy +file .*max_steps: none -> 9\n.* stop +cli +default +{agent.trace_id[:12]}", log
    )
    assert [entry["action"] for entry in json.loads(newest)["entries"]] == ["policy"]
    await proxy.stop()
    assert await outputs() == served


@pytest.mark.parametrize(("option", "key"), [("--budget", "run_budget_usd"), ("--steps", "max_steps")])
async def test_a_grant_without_its_limit_does_not_set_the_run_loose(proxy, option, key):
    agent = Agent(proxy, run="job")
    await agent.step()
    await command(proxy, "stop", "last")
    code, output = await command(proxy, "resume", "last", option, "2")
    assert (code, f"has no {key}" in output, (await agent.step()).status) == (1, True, 403)


async def test_resume_says_when_the_run_was_not_stopped(proxy):
    await Agent(proxy).step()
    assert "was not stopped: its state is finished" in (await command(proxy, "resume", "last"))[1]


async def test_more_money_is_not_advised_for_a_model_with_no_price(proxy):
    proxy.set_policy("[defaults]\nrun_budget_usd = 1")
    await proxy.post(Agent(proxy).body() | {"model": "home-made"})
    output = (await command(proxy, "resume", "last"))[1]
    assert "has no price" in output and "--budget" not in output


@pytest.mark.parametrize("words", ["runs", "show last", "handoff last", "audit", "budgets"])
async def test_a_mistyped_data_folder_is_named_and_not_made(proxy, tmp_path, words):
    code, output = await command(proxy, *words.split(), "--data-dir", str(tmp_path / "typo"))
    assert (code, "no data folder" in output, (tmp_path / "typo").exists()) == (1, True, False)


@pytest.mark.parametrize("front", ["cluster"])
async def test_a_stop_that_cannot_reach_the_clusters_proxies_says_why(proxy):
    await proxy.redis.kill()
    await until(lambda: proxy.server.pipeline._runs.channel.problem)
    assert "Redis cannot be used" in (await command(proxy, "stop", "--all"))[1]
