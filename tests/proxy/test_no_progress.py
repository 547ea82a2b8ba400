"""Stuck and healthy agents through the real server."""

import asyncio
import itertools

import pytest
from aiohttp import web

from tests.support.agent import PATHS, Agent
from tests.support.loops import HEALTHY, STUCK
from tests.support.replies import Turn
from tests.support.server import spans

CLIENTS = [*((api, False) for api in PATHS), ("responses", True), ("anthropic", True)]
LOOK = Turn(calls=[("look_up", {"order": 4417})])
FENCE = Turn("I will run the tests.\n\n```bash\npytest -q\n```")
NUDGING = '[defaults]\nno_progress = "nudge"'

every_client = pytest.mark.parametrize(("api", "only_new"), CLIENTS)


def answered(agent):
    return sum(reply.status == 200 for reply in agent.replies)


async def play(proxy, api, script, steps):
    """Takes `steps` steps of the script, each with prose of its own, and asks for one more."""
    agent = Agent(proxy, api, task=f"Task {len(proxy.provider.seen)}.")
    for n in range(steps + 1):
        calls = script(n)
        proxy.provider.play(Turn(f"Attempt {n}.", [(call.name, call.arguments) for call in calls]))
        if (await agent.step()).status != 200:
            break
        results = iter(calls)
        agent.answer(lambda name, arguments, results=results: next(results).result)
    return agent


async def in_text(agent, result, most):
    for n in range(most):
        if (got := await agent.step()).status != 200:
            break
        agent.say(result(n))
    return got


@every_client
async def test_a_loop_is_stopped_until_a_person_speaks(proxy, provider, api, only_new):
    provider.play(LOOK)
    agent, seconds = Agent(proxy, api, only_new=only_new), itertools.count()
    got = await agent.loop(lambda *_: f"10:00:{next(seconds):02} no such order")
    assert (got.status, answered(agent)) == (403, 5)
    assert "`look_up` gave the same error 5 times from step 1" in got.error
    assert (await agent.step()).status == 403
    assert len(provider.seen) == 5
    assert (await proxy.run(agent.trace_id))["stop_reason"] == "no_progress"

    agent.say("Try the archive.")
    assert (await agent.loop("no such order")).status == 403
    assert answered(agent) == 10
    assert len(agent.trace_ids) == 1


@every_client
async def test_an_ignored_nudge_ends_in_a_stop(proxy, provider, api, only_new):
    proxy.set_policy(NUDGING)
    provider.play(LOOK)
    agent = Agent(proxy, api, only_new=only_new)
    assert (await agent.loop("delivered")).status == 403
    notes = [seen.body.count(b"[loop-guard:") for seen in provider.seen]
    assert notes == [0] * 5 + ([1, 0, 0] if only_new else [1, 1, 1])


async def test_a_heeded_nudge_lets_the_run_finish(proxy, provider):
    proxy.set_policy(NUDGING)
    provider.play(*[LOOK] * 5, *(Turn(calls=[("search", {"page": n})]) for n in range(9)), Turn("Found it."))
    agent = Agent(proxy)
    assert (await agent.loop(lambda name, arguments: str(arguments))).status == 200
    assert answered(agent) == 15


@pytest.mark.parametrize("api", PATHS)
async def test_each_format_tells_loops_from_work(proxy, api):
    loops = ["cycle of 3", "parallel calls in another order", "request id", "codex, json", "made-up ids"]
    loops += ["tools that do not exist", "only `reason` differs", "new edits, same failing test"]
    for name in loops:
        assert (await play(proxy, api, *STUCK[name])).replies[-1].status == 403, name
    for name in [
        "waits on a job",
        "waits on a job, in a JSON field",
        "offsets",
        "one edit on many paths, nothing",
        "a long status between edits",
    ]:
        assert (await play(proxy, api, *HEALTHY[name])).replies[-1].status == 200, name


@pytest.mark.parametrize("capture", ["full", "metadata"])
async def test_the_score_outlives_a_restart(proxy, provider, capture):
    proxy.set_policy(f'[defaults]\ncapture = "{capture}"')
    provider.play(LOOK)
    agent = Agent(proxy)
    await agent.loop("delivered", most=3)
    await proxy.restart()
    assert (await agent.loop("delivered")).status == 403
    assert answered(agent) == 5


async def test_a_tool_marked_as_polling_gets_more_room(proxy, provider):
    proxy.set_policy("[projects.jobs.tools.look_up]\npolls = true")
    provider.play(LOOK)
    agent = Agent(proxy, project="jobs")
    assert (await agent.loop("3 of 5")).status == 403
    assert answered(agent) == 37


@every_client
async def test_a_text_agent_is_stopped_until_a_person_speaks(proxy, provider, api, only_new):
    provider.play(FENCE)
    agent = Agent(proxy, api, only_new=only_new)
    got = await in_text(agent, lambda n: f"1 failed in 0.{n}s\n", 20)
    assert (got.status, answered(agent)) == (403, 5)
    assert [span["name"] for span in spans(await proxy.run(agent.trace_id), "tool")] == ["bash"] * 5
    agent.say("Please read the failing test first.")
    assert (await agent.step()).status == 200


async def test_a_text_agent_is_nudged(proxy, provider):
    proxy.set_policy(NUDGING)
    provider.play(FENCE)
    await in_text(Agent(proxy), lambda n: "Observation: 1 failed", 20)
    assert [b"[loop-guard:" in seen.body for seen in provider.seen] == [False] * 5 + [True] * 3


@pytest.mark.parametrize(("reply", "said"), [(FENCE, "still fails"), (Turn("Sorry, I cannot."), "help")])
async def test_a_bot_may_give_a_person_the_same_answer_again_and_again(proxy, provider, reply, said):
    provider.play(reply)
    agent = Agent(proxy)
    assert (await in_text(agent, lambda n: said, 12)).status == 200
    assert spans(await proxy.run(agent.trace_id), "tool") == []


@pytest.mark.parametrize("status", [429, 500, 529])
async def test_a_clients_retries_are_no_repeats(proxy, provider, status):
    provider.play(LOOK)
    agent = Agent(proxy)
    await agent.loop("delivered", most=2)
    provider.script = lambda seen: web.json_response({"error": {"message": "busy"}}, status=status)
    assert [(await agent.step()).status for _ in range(8)] == [status] * 8
    provider.play(Turn("It was delivered."))
    assert (await agent.step()).status == 200


async def test_users_with_the_same_request_do_not_add_up(proxy, provider):
    provider.play(LOOK)
    agents = [Agent(proxy), Agent(proxy)]
    last = await asyncio.gather(*(agent.loop("delivered", most=5) for agent in agents))
    assert [got.status for got in last] == [200, 200]
    assert agents[0].trace_id != agents[1].trace_id


async def test_each_agent_of_a_run_is_judged_alone(proxy, provider):
    provider.play(LOOK)
    agents = [Agent(proxy, task=name, run="one", headers={"x-loop-guard-agent": name}) for name in "ab"]
    for agent in agents:
        assert (await agent.loop("delivered", most=4)).status == 200
    assert agents[0].trace_id == agents[1].trace_id
