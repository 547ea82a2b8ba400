"""Two proxies and a hub on a real Redis act as one proxy."""

import asyncio
import json
from itertools import pairwise

import pytest
from aiohttp import ClientPayloadError, web

from tests.support.agent import PATHS, Agent
from tests.support.cluster import PASSWORD
from tests.support.replies import Turn
from tests.support.server import KEY, spans, until

READ = Turn(calls=[("read", {"path": "a.txt"})])


def slowly(turn, seconds=0.05):
    async def script(seen):
        await asyncio.sleep(seconds)
        return turn

    return script


async def burst(cluster, calls, **where):
    agents = [Agent(cluster, task=f"Task {n}", fields={"max_tokens": 1000}, **where) for n in range(calls)]
    return await asyncio.gather(*[agent.step() for agent in agents])


@pytest.mark.parametrize(
    ("table", "key", "run"),
    [
        ("defaults", "daily_budget_usd", None),
        ("total", "hourly_budget_usd", None),
        ("defaults", "run_budget_usd", "r"),
    ],
)
async def test_one_ceiling_holds_under_a_burst_across_proxies(cluster, provider, table, key, run):
    async def use_it_all(seen):
        await asyncio.sleep(0.02)
        return Turn("Done.", input_tokens=5, output_tokens=seen.json["max_tokens"])

    cluster.set_policy(f"[{table}]\n{key} = 0.1")
    provider.script = use_it_all
    replies = await burst(cluster, 40, run=run)
    billed = sum(5 * 3 + seen.json["max_tokens"] * 15 for seen in provider.seen) / 1e6
    assert 0.095 < billed <= 0.1
    assert sorted(got.status for got in replies) == [200] * len(provider.seen) + [403] * (
        40 - len(provider.seen)
    )
    assert sum(run["cost_usd"] or 0 for run in await cluster.runs()) == pytest.approx(billed)


async def test_a_burst_cannot_pass_max_steps_and_its_steps_and_agents_are_numbered_once(cluster, provider):
    cluster.set_policy("[defaults]\nmax_steps = 7")
    provider.script = slowly(Turn("Done."))
    replies = await burst(cluster, 20, run="shared")
    assert sorted(got.status for got in replies) == [200] * 7 + [403] * 13
    steps = spans(await cluster.run(replies[0].trace_id), "model")
    assert sorted(span["step"] for span in steps) == list(range(1, 8))
    assert len({span["agent"] for span in steps}) == 7


@pytest.mark.parametrize("api", PATHS)
async def test_a_run_that_alternates_is_one_trace_cut_alike_and_stopped_when_stuck(cluster, provider, api):
    cluster.set_policy("[defaults]\nmax_tool_result_chars = 200")
    provider.play(READ)
    agent = Agent(cluster, api)
    await agent.loop("x" * 1000, most=2)
    cluster.set_policy("[defaults]\nmax_tool_result_chars = 400")
    got = await agent.loop("x" * 1000, most=30)
    assert got.status == 403 and "no_progress" in got.error
    assert (await agent.step()).status == 403
    field = {"gemini": "contents", "responses": "input"}.get(api, "messages")
    sent = [seen.json[field] for seen in provider.seen]
    assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(sent))
    assert json.dumps(sent[-1]).count("[truncated") == len(sent) - 1
    run = await cluster.run(agent.trace_id)
    assert (run["state"], run["stop_reason"], run["steps"]) == ("stopped", "no_progress", len(sent))
    assert len(spans(run, "tool")) == len(sent)


async def test_an_agent_that_sends_only_what_is_new_is_stopped_at_the_same_step(cluster, provider):
    provider.play(READ)
    whole, only_new = Agent(cluster.nodes[0], "responses"), Agent(cluster, "responses", only_new=True)
    for agent in (whole, only_new):
        assert (await agent.loop("the same", most=30)).status == 403
    assert len(only_new.replies) == len(whole.replies)


async def test_twins_keep_their_own_runs(cluster, provider):
    provider.script = slowly(Turn("An answer that is the same for everyone who asks. " * 3), 0.01)
    twins = [Agent(cluster) for _ in range(7)]
    for _ in range(3):
        await asyncio.gather(*[twin.step() for twin in twins])
        for twin in twins:
            twin.say("Go on.")
    assert [run["steps"] for run in await cluster.runs()] == [3] * 7


async def test_a_failed_first_call_that_is_sent_again_elsewhere_stays_in_its_run(cluster, provider):
    provider.play(web.json_response({"error": {"message": "busy"}}, status=529), Turn("Done."))
    agent = Agent(cluster)
    assert [(await agent.step()).status for _ in range(2)] == [529, 200]
    assert len(agent.trace_ids) == 1


async def test_a_sub_agent_on_another_proxy_joins_its_parent(cluster, provider):
    task = "Find every caller of the old billing function and list them."
    provider.play(Turn(calls=[("delegate", {"task": task})]), Turn("Done."))
    parent, child = Agent(cluster), Agent(cluster, task=task)
    await parent.step()
    await child.step()
    assert child.trace_id == parent.trace_id


@pytest.mark.parametrize("scope", ["runs/last", "projects/default"])
async def test_a_stop_on_the_hub_ends_a_stream_on_a_proxy_until_resumed(cluster, provider, scope):
    async def endless(seen):
        await (await seen.open_stream()).write(seen.events(Turn("Hello"))[0])
        await asyncio.Event().wait()

    provider.script = endless
    body = Agent(cluster, fields={"stream": True}).body()
    async with cluster.http.post(cluster.url(PATHS["chat"], run="r"), json=body) as reply:
        await cluster.runs()
        assert (await cluster.api(f"/api/{scope}/stop", "POST")).status == 200
        with pytest.raises(ClientPayloadError):
            await reply.read()
    provider.play(Turn("Done."))
    agent = Agent(cluster, run="r")
    assert [(await agent.step()).status for _ in range(2)] == [403, 403]
    assert (await cluster.api(f"/api/{scope}/resume", "POST")).status == 200
    assert [(await agent.step()).status for _ in range(2)] == [200, 200]


@pytest.mark.parametrize(("decision", "status"), [("approve", 200), ("deny", 403)])
async def test_a_reply_held_on_one_proxy_is_decided_on_the_hub_and_resent_to_another(
    cluster, provider, decision, status
):
    cluster.set_policy('[defaults.tools.read]\naction = "approve"')
    provider.play(READ)
    approvals = cluster.nodes[0].member.pipeline.approvals
    gave_up = asyncio.create_task(Agent(cluster.nodes[0], run="r").step())
    await until(approvals.waiting)
    gave_up.cancel()
    (held,) = approvals._held.values()
    await until(lambda: not held.clients)
    resent = asyncio.create_task(Agent(cluster.nodes[1], run="r").step())
    await until(lambda: held.clients)
    (shown,) = (await cluster.api("/api/approvals")).json["approvals"]
    assert (await cluster.api(f"/api/approvals/{shown['id']}/{decision}", "POST")).status == 200
    got = await resent
    assert (got.status, b"a.txt" in got.body, len(provider.seen)) == (status, status == 200, 1)


@pytest.mark.parametrize("stream", [False, True])
async def test_the_end_of_a_reply_waits_until_redis_has_its_span(cluster, provider, stream):
    async def pause_redis(seen):
        await cluster.redis.client.client_pause(300)
        return Turn("Done.")

    provider.script = pause_redis
    body = Agent(cluster, fields={"stream": stream}).body()
    async with cluster.http.post(cluster.nodes[0].url(PATHS["chat"]), json=body) as reply:
        await (reply.content.readuntil(b"[DONE]") if stream else reply.read())
        member = cluster.nodes[0].member
        assert not member.pipeline.calls and not member.recorder._wills
        assert not any(asked.lasting for asked in member.channel._queue)


async def test_policy_and_keys_reach_the_proxies_through_redis(cluster):
    cluster.write_policy("[proxy]\nrequire_key = true")
    await until(lambda: all(node.member.engine.config.proxy.require_key for node in cluster.nodes))
    assert (await Agent(cluster).step()).status == 401


async def test_redis_gets_no_secret_and_under_metadata_no_text(cluster, provider):
    cluster.set_policy('[projects.quiet]\ncapture = "metadata"\n[otlp]\nheaders = {a = "otlp-secret"}')
    provider.play(Turn(f"Your key is {KEY}."), Turn("A private answer."))
    await Agent(cluster, task=f"A public task with {KEY}").step()
    await Agent(cluster, task="A private task.", project="quiet").step()
    written = await until(lambda: b"quiet" in (found := cluster.redis.on_disk()) and found)
    assert b"A public task" in written
    assert not [text for text in (KEY, PASSWORD, "otlp-secret", "private") if text.encode() in written]
    assert PASSWORD.encode() not in (await cluster.api("/policies")).body


async def test_what_a_call_leaves_in_redis_expires_or_is_trimmed(cluster, provider):
    provider.play(READ, Turn("Done."))
    await Agent(cluster, run="r").loop()
    await cluster.runs()
    redis = cluster.redis.client
    async with asyncio.timeout(10):
        while await redis.xlen("loop-guard:records"):
            await asyncio.sleep(0.02)
    lasting = {key.decode().split(":")[1] for key in await redis.keys() if await redis.ttl(key) == -1}
    assert lasting == {"leases", "named", "ready", "records", "settings", "takes"}
