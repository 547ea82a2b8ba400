"""Whatever dies, no answered call is lost and none is counted twice."""

import asyncio
import shutil
import signal
from contextlib import suppress

import aiohttp
import pytest

from proxy.cluster import approvals
from tests.support.agent import Agent
from tests.support.cluster import LEASE_S, PASSWORD, Hub
from tests.support.people import audit
from tests.support.replies import Turn
from tests.support.server import Proxy, spans, until

BUDGET = "[projects.default]\ndaily_budget_usd = 100"
STEP_USD = (100 * 3 + 20 * 15) / 1e6
SHORT = {"max_tokens": 100}


async def eventually(ask):
    async with asyncio.timeout(30):
        while not (found := await ask()):
            await asyncio.sleep(0.05)
    return found


async def answered(agent):
    async def ask():
        return (await agent.step()).status == 200

    await eventually(ask)


def held_back(provider):
    """Each call waits at the provider for the event that this gives."""
    go = asyncio.Event()

    async def script(seen):
        await go.wait()
        return Turn("Done.")

    provider.script = script
    return go


class Load:
    """Agents that alternate between the proxies, and send a call again when it fails."""

    def __init__(self, cluster):
        self.answers = 0
        self._cluster, self._going = cluster, True
        self.agents = [Agent(cluster, task=f"Task {n}", fields=SHORT, run=f"run-{n}") for n in range(6)]
        self._tasks = [asyncio.create_task(self._work(agent)) for agent in self.agents]

    async def _work(self, agent):
        while self._going:
            with suppress(aiohttp.ClientError):
                if (await agent.step()).status == 200:
                    self.answers += 1
                    agent.say(f"Go on, {self.answers}.")
            await asyncio.sleep(0.01)

    async def more(self):
        goal = self.answers + 20
        await until(lambda: self.answers >= goal)

    async def audit(self):
        """Gives the steps that the store has beyond those that clients got, and the crashed calls."""
        self._going = False
        await asyncio.gather(*self._tasks)
        cluster = self._cluster

        async def all_settled():
            return not await cluster.redis.client.keys("loop-guard:wills:*")

        await eventually(all_settled)
        unreceived, crashed, cost_usd = 0, 0, 0
        for agent in self.agents:
            got = [reply for reply in agent.replies if reply.status == 200]
            (trace_id,) = {reply.trace_id for reply in got}
            calls = spans(run := await cluster.run(trace_id), "model")
            assert len({call["span_id"] for call in calls}) == len(calls)
            assert sorted(call["step"] for call in calls if call["step"]) == list(range(1, run["steps"] + 1))
            assert run["steps"] >= len(got)
            unreceived += run["steps"] - len(got)
            crashed += sum(call["outcome"] == "crashed" for call in calls)
            cost_usd += run["cost_usd"]
        budget = await cluster.budget()
        assert (budget["spent_usd"], budget["held_usd"]) == (pytest.approx(cost_usd), 0)
        assert cost_usd >= self.answers * STEP_USD - 1e-9
        return unreceived, crashed


async def test_kill_9_of_a_proxy_under_load(unstarted, provider):
    cluster, (doomed, other) = unstarted, unstarted.nodes
    cluster.write_policy(BUDGET)
    await Hub.start(cluster)
    await asyncio.gather(doomed.spawn(), other.start())
    load = Load(cluster)
    await load.more()
    await doomed.stop(signal.SIGKILL)
    await load.more()
    unreceived, crashed = await load.audit()
    assert unreceived + crashed <= len(load.agents)
    assert load.answers + unreceived <= len(provider.seen) <= load.answers + unreceived + crashed
    assert not doomed.data_dir.exists()


@pytest.mark.parametrize("lease_s", [60])
async def test_kill_9_of_the_hub_under_load(unstarted, provider):
    """This hub is a process, and would take the proxies for dead if the test's own process paused."""
    cluster = unstarted
    cluster.write_policy(BUDGET)
    await asyncio.gather(cluster.spawn(), *[node.start() for node in cluster.nodes])
    load = Load(cluster)
    await load.more()
    await Hub.stop(cluster, signal.SIGKILL)
    await load.more()
    assert (await Agent(cluster, run="new", project="other").step()).status == 200
    await cluster.spawn()
    await load.more()
    assert await load.audit() == (0, 0)
    assert len(provider.seen) == load.answers + 1
    assert PASSWORD not in cluster.log.read_text()


async def test_kill_9_of_redis_with_its_append_only_file_under_load(cluster, provider, caplog):
    cluster.set_policy(BUDGET)
    load = Load(cluster)
    await load.more()
    await cluster.redis.kill()
    await until(lambda: all(node.member.channel.problem for node in cluster.nodes))
    await cluster.redis.start()
    await load.more()
    assert await load.audit() == (0, 0)
    assert len(provider.seen) == load.answers
    assert "Redis cannot be used" in caplog.text and PASSWORD not in caplog.text


async def test_a_second_delivery_adds_nothing(cluster):
    agent, redis = Agent(cluster), cluster.redis.client
    await Hub.stop(cluster)
    await agent.step()
    entries = await redis.xrange("loop-guard:records")
    await Hub.start(cluster)
    await Hub.stop(cluster)
    for _, fields in entries:
        await redis.xadd("loop-guard:records", fields)
    await Hub.start(cluster)
    run = await cluster.run(agent.trace_id)
    assert entries and (run["steps"], run["cost_usd"]) == (1, pytest.approx(STEP_USD))


async def test_a_restarting_hub_leaves_a_living_proxys_call_alone(cluster, provider):
    go = held_back(provider)
    call = asyncio.create_task(Agent(cluster).step())
    await eventually(cluster.runs)
    await Hub.stop(cluster)
    await Hub.start(cluster)
    go.set()
    run = await cluster.run((await call).trace_id)
    assert [span["outcome"] for span in spans(run, "model")] == ["ok"]


async def test_a_silent_proxys_hold_expires_and_its_call_is_charged_once(unstarted, provider):
    cluster, silent = unstarted, unstarted.nodes[0]
    cluster.write_policy(BUDGET)
    await Hub.start(cluster)
    await silent.spawn()
    go = held_back(provider)
    call = asyncio.create_task(Agent(silent, fields=SHORT).step())
    await until(lambda: provider.seen)
    held_usd = (await cluster.budget())["held_usd"]
    silent.process.send_signal(signal.SIGSTOP)

    async def charged():
        return (await cluster.budget())["spent_usd"]

    assert await eventually(charged) == held_usd > 0
    silent.process.send_signal(signal.SIGCONT)
    go.set()
    run, budget = await cluster.run((await call).trace_id), await cluster.budget()
    assert sorted(span["outcome"] for span in spans(run, "model")) == ["crashed", "ok"]
    assert (run["steps"], run["cost_usd"]) == (1, held_usd)
    assert (budget["spent_usd"], budget["held_usd"]) == (held_usd, 0)


async def test_with_redis_down_only_calls_under_a_budget_are_refused(cluster, provider):
    cluster.set_policy(BUDGET)
    await cluster.redis.kill()
    refused = await Agent(cluster).step()
    assert (refused.status, refused.headers["x-should-retry"], provider.seen) == (503, "true", [])
    free = Agent(cluster.nodes[0], project="free")
    assert (await free.step()).status == 200
    assert (await cluster.nodes[0].health())["redis"] == "down"
    await cluster.redis.start()
    await answered(Agent(cluster.nodes[0]))
    await until(lambda: not cluster.server.pipeline._runs.channel.problem)
    assert (await cluster.run(free.trace_id))["steps"] == 1


@pytest.mark.parametrize("run", ["named", None])
async def test_when_redis_comes_back_empty_spend_and_runs_come_from_the_store(cluster, provider, run):
    cluster.set_policy(BUDGET)
    agent = Agent(cluster, run=run, fields=SHORT)
    provider.play(Turn(calls=[("read", {})]))
    await agent.loop(most=2)
    await Hub.stop(cluster)
    await cluster.redis.come_back_empty()
    channels = [node.member.channel for node in cluster.nodes]
    await until(lambda: not any(channel.problem or channel.ready for channel in channels))
    refused = await Agent(cluster, task="Another.").step()
    assert refused.status == 503 and "restored" in refused.error
    await Hub.start(cluster)
    await agent.loop("new", most=2)
    assert [got.headers["x-loop-guard-steps"] for got in agent.replies] == ["1", "2", "3", "4"]
    assert (await cluster.run(agent.trace_id))["steps"] == 4
    assert (await cluster.budget())["spent_usd"] == pytest.approx(4 * STEP_USD)


async def test_a_stored_conversation_is_not_mistaken_for_its_twin_in_redis(cluster, provider):
    provider.play(
        Turn("Hello! I can help with orders, returns, invoices and deliveries. What do you need today?")
    )
    ann, bo = (Agent(cluster, "anthropic", "hi", fields={"system": f"For {name}."}) for name in ("Ann", "Bo"))
    await ann.step()
    await cluster.run(ann.trace_id)
    await cluster.stop()
    await cluster.redis.come_back_empty()
    await cluster.start()
    await bo.step()
    for agent in (ann, bo):
        agent.say("Where is my order?")
        await agent.step()
    assert ann.trace_id != bo.trace_id


async def test_a_call_in_flight_keeps_its_hold_and_its_run_when_redis_is_emptied(cluster, provider):
    cluster.set_policy(BUDGET)
    go = held_back(provider)
    call = asyncio.create_task(Agent(cluster, fields=SHORT).step())
    await until(lambda: provider.seen)
    await cluster.runs()
    held_usd = (await cluster.budget())["held_usd"]
    await cluster.redis.client.flushall()
    assert (await cluster.budget())["held_usd"] == held_usd > 0
    go.set()
    assert (await cluster.run((await call).trace_id))["steps"] == 1
    budget = await cluster.budget()
    assert (budget["spent_usd"], budget["held_usd"]) == (pytest.approx(STEP_USD), 0)


async def test_records_that_pile_up_for_an_absent_hub_count_as_redis_being_down(cluster):
    cluster.set_policy(BUDGET)
    node = cluster.nodes[0]
    await Hub.stop(cluster)
    node.member.channel.backlog_bytes = 1
    replies = [await Agent(node, task=f"Task {n}").step() for n in range(40)]
    assert replies[0].status == 200 and "the hub has not stored" in replies[-1].error
    await Hub.start(cluster)
    await answered(Agent(node))


async def test_a_second_hub_is_refused(cluster, tmp_path):
    (tmp_path / "second").mkdir()
    with pytest.raises(Exception, match="has a hub already"):
        await Hub(tmp_path / "second", cluster.provider, cluster.http, cluster.redis).start()


async def test_a_hubs_store_that_is_served_alone_closes_what_was_in_flight(cluster, provider, tmp_path):
    held_back(provider)
    call = asyncio.create_task(Agent(cluster).step())
    (run,) = await eventually(cluster.runs)
    await Hub.stop(cluster)
    alone = Proxy(tmp_path, provider, cluster.http)
    await alone.start()
    outcomes = [span["outcome"] for span in spans(await alone.run(run["trace_id"]), "model")]
    await alone.stop()
    call.cancel()
    assert outcomes == ["crashed"]


async def test_a_redis_that_comes_back_from_an_old_snapshot_is_filled_anew(cluster):
    cluster.set_policy(BUDGET)
    agent, redis = Agent(cluster, run="r", fields=SHORT), cluster.redis
    await agent.step()
    old = shutil.copytree(redis.folder, redis.folder.with_name("old"))
    agent.say("Again.")
    await agent.step()
    await cluster.runs()
    await redis.kill()
    redis.folder = old
    await redis.start()
    await until(lambda: not cluster.server.pipeline._runs.channel.problem)
    assert (await cluster.budget())["spent_usd"] == pytest.approx(2 * STEP_USD)
    agent.say("Once more.")
    await answered(agent)
    assert agent.replies[-1].headers["x-loop-guard-steps"] == "3"
    assert (await cluster.budget())["spent_usd"] == pytest.approx(3 * STEP_USD)


async def test_what_a_store_spent_alone_counts_when_it_is_a_hub_again(cluster, provider, tmp_path):
    cluster.set_policy(BUDGET)
    await Agent(cluster, task="Stored by the hub.").step()
    await Hub.stop(cluster)
    await Agent(cluster, task="Left in Redis.").step()
    alone = Proxy(tmp_path, provider, cluster.http)
    await alone.start()
    await Agent(alone).step()
    await alone.stop()
    cluster.write_policy(BUDGET)
    await Hub.start(cluster)
    assert [run["steps"] for run in await cluster.runs()] == [1, 1, 1]
    assert (await cluster.budget())["spent_usd"] == pytest.approx(3 * STEP_USD)


@pytest.mark.parametrize("redis_keeps_pausing", [False, True])
async def test_a_reply_that_a_dead_proxy_held_is_denied(unstarted, provider, redis_keeps_pausing):
    cluster, doomed = unstarted, unstarted.nodes[0]
    cluster.write_policy('[defaults.tools.refund]\naction = "approve"')
    await Hub.start(cluster)
    await doomed.spawn()
    provider.play(Turn(calls=[("refund", {})]))
    call = asyncio.create_task(Agent(doomed).step())

    async def waiting():
        return [run for run in await cluster.runs() if run["state"] == "waiting"]

    async def denials():
        if redis_keeps_pausing:  # as on a busy disk
            await cluster.redis.client.client_pause(int(LEASE_S * 600))
        return [e for e in (await cluster.run(run["trace_id"]))["events"] if e["action"] == "deny"]

    (run,) = await eventually(waiting)
    await doomed.stop(signal.SIGKILL)
    await asyncio.gather(call, return_exceptions=True)
    assert len(await eventually(denials)) == 1
    assert not await waiting() and (await cluster.api("/api/approvals")).json["approvals"] == []


async def held_on(node, cluster, provider):
    """A call whose reply waits on that proxy, and what a person is shown of it."""
    cluster.set_policy('[defaults.tools.refund]\naction = "approve"')
    provider.play(Turn(calls=[("refund", {"order": "A-17"})]))
    call = asyncio.create_task(Agent(node).step())
    (shown,) = await until(node.member.pipeline.approvals.waiting)
    await node.member.sync()
    return call, shown


async def test_a_slow_proxys_held_reply_is_listed_and_a_frozen_proxy_is_waited_for_once(
    cluster, provider, monkeypatch
):
    call, shown = await held_on(cluster.nodes[0], cluster, provider)
    handlers, thawed = cluster.nodes[0].member.post.handlers, asyncio.Event()

    async def slow(answer=handlers["waiting"]):
        await thawed.wait()
        await asyncio.sleep(0.2)
        return await answer()

    async def listed():
        return [held["id"] for held in (await cluster.api("/api/approvals")).json["approvals"]]

    handlers["waiting"] = slow
    monkeypatch.setattr(approvals, "HURRIED_LISTING_S", 0.01)
    thawed.set()
    assert await listed() == [shown.id]
    thawed.clear()
    for patience_s in (0.01, 600):
        monkeypatch.setattr(approvals, "LISTING_S", patience_s)
        assert await listed() == []
    thawed.set()
    monkeypatch.setattr(approvals, "HURRIED_LISTING_S", 600)
    assert await listed() == [shown.id]
    monkeypatch.setattr(approvals, "HURRIED_LISTING_S", 0.01)
    assert await listed() == [shown.id]
    call.cancel()


async def decisions(cluster, shown):
    return [event["action"] for event in (await cluster.run(shown.trace_id))["events"]]


@pytest.mark.parametrize("approved", ["as it falls silent", "on its return", "never"])
async def test_a_reply_that_was_denied_for_a_silent_proxy_never_reaches_the_agent(
    cluster, provider, monkeypatch, approved
):
    member, back = cluster.nodes[0].member, asyncio.Event()
    call, shown = await held_on(cluster.nodes[0], cluster, provider)
    script = member.channel._script

    async def silent(**arguments):
        await back.wait()
        return await script(**arguments)

    async def denied():
        return "deny" in await decisions(cluster, shown)

    monkeypatch.setattr(member.channel, "_script", silent)
    if approved == "as it falls silent":
        assert member.pipeline.approvals.decide(shown.id, True, "api")
    await eventually(denied)
    back.set()
    if approved == "on its return":
        assert (await cluster.api(f"/api/approvals/{shown.id}/approve", "POST")).status == 404
    got = await asyncio.wait_for(call, 20)
    assert (got.status, got.headers["x-should-retry"], b"A-17" in got.body) == (503, "true", False)
    await member.sync()
    assert await decisions(cluster, shown) == ["wait", "deny"]
    assert ("approve", "api") not in await audit(cluster)
    assert (await cluster.api("/api/approvals")).json["approvals"] == [] and not member.recorder._wills


async def test_an_approval_that_redis_missed_releases_the_reply_once_it_is_back(cluster, provider):
    member = cluster.nodes[0].member
    call, shown = await held_on(cluster.nodes[0], cluster, provider)
    await cluster.redis.kill()
    assert member.pipeline.approvals.decide(shown.id, True, "api")
    await until(lambda: member.channel.problem)
    assert member.pipeline.approvals._held and not call.done()
    await cluster.redis.start()
    assert b"A-17" in (await call).body
    await until(lambda: not cluster.server.pipeline._runs.channel.problem)
    assert await decisions(cluster, shown) == ["wait", "approve"]
