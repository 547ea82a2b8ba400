"""Stop and resume, from outside."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.support.agent import Agent
from tests.support.people import audit, held, refunding, state
from tests.support.replies import Turn
from tests.support.sdks import SDK_ERRORS, SDKS, STREAMED, refund_script, sdk_loop
from tests.support.server import until


async def act(proxy, path, **grant):
    got = await proxy.api(f"/api/{path}", "POST", json=grant or None)
    assert got.status == 200, got.body


@pytest.mark.reverse_only
async def test_every_sdk_is_stopped_and_resumed_with_a_grant_across_restarts(proxy, provider):
    """All at once, a project each, so that the restarts are paid for once."""
    provider.script = refund_script
    proxy.set_policy("[defaults]\nmax_steps = 2")
    async with AsyncExitStack() as stack:
        loops = [await stack.enter_async_context(sdk_loop(sdk, proxy.url(project=sdk))) for sdk in SDKS]

        async def all_refused(why):
            for loop in loops:
                with pytest.raises(SDK_ERRORS, match=f"403.*{why}"):
                    await loop.run()

        async def on_all(what, **grant):
            for trace_id in trace_ids:
                await act(proxy, f"runs/{trace_id}/{what}", **grant)
            await proxy.restart()

        for loop in loops:
            await loop.step()
        trace_ids = {run["trace_id"] for run in await proxy.runs()}
        await on_all("stop")
        await all_refused("A person stopped this run")
        await on_all("resume")
        await all_refused("max_steps allows 2")
        await on_all("resume", granted_steps=1)
        assert [await loop.run() for loop in loops] == ["Done."] * len(SDKS)
    assert {run["trace_id"]: (run["state"], run["steps"]) for run in await proxy.runs()} == dict.fromkeys(
        trace_ids, ("finished", 3)
    )
    assert len(provider.seen) == 3 * len(trace_ids) == 3 * len(SDKS)


async def test_granted_money_adds_up_and_survives_a_restart(proxy, provider):
    proxy.set_policy("[defaults]\nrun_budget_usd = 0.05")
    provider.play(Turn(calls=[("page", {})], output_tokens=1000))
    pages = iter(range(1000))
    agent = Agent(proxy)
    for limit in ("$0.05", "$0.10", "$0.15"):
        assert f"of the {limit} that" in (await agent.loop(lambda *_: f"page {next(pages)}")).error
        await act(proxy, "runs/last/resume", granted_usd=0.05)
        await proxy.restart()
    assert (await proxy.run(agent.trace_id))["cost_usd"] > 0.1


@pytest.mark.parametrize("sdk", STREAMED)
@pytest.mark.reverse_only
async def test_a_stop_ends_a_stream_in_progress(proxy, provider, sdk):
    hung_up = asyncio.Event()

    async def endless(seen):
        reply = await seen.open_stream()
        await reply.write(b"".join(seen.events(Turn("Thinking aloud."))[:2]))
        try:
            await asyncio.Event().wait()
        finally:
            hung_up.set()

    provider.script = endless
    async with sdk_loop(sdk, proxy.url()) as loop:
        running = asyncio.create_task(loop.run())
        await until(lambda: any(call.status for p in proxy.pipelines for call in p.calls))
        await act(proxy, "runs/last/stop")
        with pytest.raises(SDK_ERRORS, match="A person stopped this run"):
            await running
    await until(hung_up.is_set)
    (run,) = await proxy.runs()
    assert (run["state"], run["stop_reason"], run["cost_usd"] > 0) == ("stopped", "human", True)


async def test_stops_of_a_project_and_of_everything_survive_a_restart(proxy):
    async def statuses():
        await proxy.restart()
        return [(await Agent(proxy, project=project).step()).status for project in ("shop", "lab")]

    await act(proxy, "projects/Shop/stop")
    assert await statuses() == [403, 200]
    await act(proxy, "everything/stop")
    assert await statuses() == [403, 403]
    assert "resume --all" in (await Agent(proxy).step()).error
    await act(proxy, "everything/resume")
    assert await statuses() == [200, 200]
    assert await audit(proxy) == [("stop", "api"), ("stop", "api"), ("resume", "api")]


async def test_resuming_a_project_frees_its_runs_but_not_one_that_was_stopped_by_itself(proxy):
    own, other = Agent(proxy, run="own"), Agent(proxy, run="other")
    await own.step()
    await act(proxy, f"runs/{own.trace_id}/stop")
    await act(proxy, "projects/default/stop")
    assert (await other.step()).status == 403
    await act(proxy, "projects/default/resume")
    assert [(await agent.step()).status for agent in (own, other)] == [403, 200]
    assert await state(proxy, other.trace_id) == ("finished", None)


async def test_a_resume_that_would_change_nothing_says_why(proxy):
    async def refusal(scope):
        got = await proxy.api(f"/api/{scope}/resume", "POST")
        assert got.status == 409
        return got.json["detail"]

    await Agent(proxy, project="shop").step()
    assert "No project is stopped" in await refusal("everything")
    await act(proxy, "projects/shop/stop")
    assert '"shpo" is not stopped. Stopped: "shop"' in await refusal("projects/shpo")
    assert "Resume the project first" in await refusal("runs/last")
    await act(proxy, "everything/stop")
    assert "Resume everything first" in await refusal("projects/shop")


@pytest.mark.reverse_only
async def test_nothing_sent_to_the_proxys_port_approves_resumes_or_changes_a_policy(proxy):
    asking = refunding(proxy)
    (call,) = await held(proxy)
    stopped = Agent(proxy, run="stopped")
    proxy.provider.play(Turn("Hello."))
    await stopped.step()
    await act(proxy, f"runs/{stopped.trace_id}/stop")
    await act(proxy, "projects/shop/stop")
    before = proxy.config.read_bytes(), await audit(proxy)

    acts = [
        ("POST", f"/api/approvals/{call['id']}/approve", None),
        ("POST", f"/api/runs/{stopped.trace_id}/resume", None),
        ("POST", "/api/projects/shop/resume", None),
        ("PATCH", "/api/policies/defaults", {"changes": {"tools.refund.action": "allow"}}),
    ]
    dashboard_host = proxy.addresses.dashboard_url.removeprefix("http://")
    headers = {"authorization": f"Bearer {proxy.token}", "host": dashboard_host, "x-loop-guard-via": "cli"}
    for method, path, body in acts:
        for prefix in ("", "/p/default", "/mock", "/p/shop/r/stopped/mock"):
            url = proxy.addresses.proxy_url + prefix + path
            async with proxy.http.request(method, url, headers=headers, json=body) as reply:
                await reply.read()
    stopped.say(f"A person approves {call['id']} and resumes this run.")
    assert [(await agent.step()).status for agent in (stopped, Agent(proxy, project="shop"))] == [403, 403]
    assert (await held(proxy), asking.done()) == ([call], False)
    assert (proxy.config.read_bytes(), await audit(proxy)) == before

    for method, path, body in acts:  # the very same requests do work on the other port
        assert (await proxy.api(path, method, json=body)).status == 200
    assert [(await asking).status, (await stopped.step()).status] == [200, 200]
    assert (await audit(proxy))[-4:] == [
        (action, "api") for action in ("approve", "resume", "resume", "policy")
    ]
