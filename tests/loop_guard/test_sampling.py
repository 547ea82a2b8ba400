import itertools

import pytest
from aiohttp import web

from loop_guard.sampling import Sampler
from tests.support.agent import Agent
from tests.support.privacy import written
from tests.support.replies import Turn

NONE_BY_CHANCE = '[defaults]\ncapture = "sampled"\nsample_rate = 0\n'
EARLY = ("the TASK", "REPLY 0", "ARGUMENT 0", "RESULT of ARGUMENT 0", "RESULT of ARGUMENT 1")


def result(name, arguments):
    return f"RESULT of {arguments['path']}"


async def three_steps(proxy, policy="", **agent):
    proxy.set_policy(NONE_BY_CHANCE + policy)
    numbers = itertools.count()
    proxy.provider.script = lambda _: Turn(
        f"REPLY {(n := next(numbers))}", [("read", {"path": f"ARGUMENT {n}"})]
    )
    agent = Agent(proxy, task="the TASK", **agent)
    await agent.loop(result, most=3)
    seen = await written(proxy)
    assert [text for text in EARLY if text in seen] == []
    return agent


async def assert_whole(proxy, agent):
    seen = await written(proxy)
    assert [text for text in EARLY if text not in seen] == []
    assert (await proxy.run(agent.trace_id))["title"] == "the TASK"
    assert "ARGUMENT 1" in (await proxy.api(f"/runs/{agent.trace_id}")).body.decode()


@pytest.mark.parametrize("only_new", [False, True])
async def test_a_stopped_run_is_kept_from_its_start(proxy, only_new):
    agent = await three_steps(proxy, "max_steps = 3", api="responses", only_new=only_new)
    assert (await agent.step()).status == 403
    await assert_whole(proxy, agent)
    assert proxy.server.pipeline.engine.sampler.held_bytes == 0


async def test_what_a_restart_lost_comes_from_the_resent_history(proxy, provider):
    agent = await three_steps(proxy)
    await proxy.restart()
    provider.script = lambda _: web.json_response({"error": {"message": "overloaded"}}, status=500)
    await agent.step()
    await assert_whole(proxy, agent)


async def test_a_run_that_a_person_stopped_is_kept_at_once_and_stays_kept(proxy):
    agent = await three_steps(proxy)
    await proxy.api(f"/api/runs/{agent.trace_id}/stop", "POST")
    await assert_whole(proxy, agent)
    await proxy.api(f"/api/runs/{agent.trace_id}/resume", "POST")
    await proxy.restart()
    await agent.step()
    assert "REPLY 3" in await written(proxy)


async def test_memory_is_bounded(proxy):
    sampler = proxy.server.pipeline.engine.sampler = Sampler(most_bytes=2000)
    agent = await three_steps(proxy, "max_steps = 3")
    assert 0 < sampler.held_bytes <= 2000
    await agent.step()
    await assert_whole(proxy, agent)


async def test_deleting_a_run_drops_what_was_held(proxy):
    agent = await three_steps(proxy)
    await proxy.api(f"/api/runs/{agent.trace_id}", "DELETE")
    assert proxy.server.pipeline.engine.sampler.held_bytes == 0


async def test_a_run_in_the_sample_is_kept_as_it_goes(proxy):
    proxy.set_policy('[defaults]\ncapture = "sampled"\nsample_rate = 1')
    await Agent(proxy, task="the TASK").step()
    assert "Hello." in await written(proxy)
