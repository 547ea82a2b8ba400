"""Held tool calls, from outside: first with each real SDK, then the corners with a plain agent."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from proxy import approvals
from tests.support.agent import Agent
from tests.support.people import APPROVE, audit, decide, held, refunding, state, waiting_clients
from tests.support.replies import APIS, Turn
from tests.support.sdks import SDK_ERRORS, SDKS, STREAMED, refund_script, sdk_loop, tapped
from tests.support.server import KEY, until

LOOK_UP, REFUND = ("look_up", {"order": 7}), ("refund", {"order": 7})
LABELS = """
[defaults.tools]
read_mail = { labels = ["private"] }
browse = { labels = ["untrusted"] }
send = { labels = ["outbound"] }
"""


@pytest.fixture
async def loop(proxy, provider, sdk):
    provider.script = refund_script
    proxy.set_policy(APPROVE)
    async with sdk_loop(sdk, proxy.url()) as loop:
        yield loop


@pytest.mark.parametrize("sdk", SDKS)
@pytest.mark.reverse_only
async def test_a_denial_stops_the_run_until_it_is_resumed_and_an_approval_lets_it_go_on(
    proxy, provider, loop
):
    running = asyncio.create_task(loop.run())
    (call,) = await held(proxy)
    trace_id = call["trace_id"]
    assert (call["step"], call["calls"]) == (2, [{"name": "refund", "arguments": '{"order":7}'}])
    assert await state(proxy, trace_id) == ("waiting", None)
    await decide(proxy, call, "deny")
    with pytest.raises(SDK_ERRORS, match=r"403.*`refund`.*A person denied it"):
        await running
    with pytest.raises(SDK_ERRORS, match=r"403.*A person denied it"):
        await loop.run()
    assert (loop.ran, len(provider.seen)) == ([LOOK_UP], 2)
    assert await state(proxy, trace_id) == ("stopped", "tools")

    await proxy.api(f"/api/runs/{trace_id}/resume", "POST")
    running = asyncio.create_task(loop.run())
    await decide(proxy, *await held(proxy), "approve")
    await running
    assert loop.ran == [LOOK_UP, REFUND]
    assert [(run["trace_id"], run["state"]) for run in await proxy.runs()] == [(trace_id, "finished")]
    assert (await audit(proxy))[-3:] == [("deny", "api"), ("resume", "api"), ("approve", "api")]


@pytest.mark.parametrize("sdk", SDKS)
@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        (f"{APPROVE}[defaults]\napproval_timeout_seconds = 0.01", "Nobody approved it within 0.01 s"),
        (APPROVE.replace("approve", "deny"), "which the policy denies"),
    ],
    ids=["timeout", "rule"],
)
@pytest.mark.reverse_only
async def test_a_call_that_is_not_allowed_never_reaches_the_agent(proxy, provider, loop, policy, reason):
    proxy.set_policy(policy)
    with pytest.raises(SDK_ERRORS, match=f"403.*{reason}"):
        await loop.run()
    assert (loop.ran, len(provider.seen)) == ([LOOK_UP], 2)
    assert [(run["state"], run["stop_reason"]) for run in await proxy.runs()] == [("stopped", "tools")]
    assert (await proxy.api("/api/approvals")).json == {"approvals": []}


@pytest.mark.parametrize("sdk", SDKS)
@pytest.mark.reverse_only
async def test_a_resent_request_joins_its_approval_and_is_paid_for_once(proxy, provider, loop):
    await loop.step()
    for _ in range(2):
        trying = asyncio.create_task(loop.run())
        await waiting_clients(proxy, 1)
        trying.cancel()
        await waiting_clients(proxy, 0)
    (call,) = await held(proxy)
    await decide(proxy, call, "approve")
    await loop.run()
    run = await proxy.run(call["trace_id"])
    assert (loop.ran, len(provider.seen)) == ([LOOK_UP, REFUND], 3)
    assert (run["steps"], run["cost_usd"]) == (3, pytest.approx(0.0027))


@pytest.mark.parametrize("sdk", STREAMED)
@pytest.mark.reverse_only
async def test_heartbeats_hide_neither_a_denial_nor_the_approved_reply(proxy, provider, sdk):
    async def decided_after_heartbeats(decision):
        before, step = len(received), asyncio.create_task(loop.step())
        (call,) = await held(proxy)
        await until(lambda: b"HTTP/1.1 200" in received[before:])
        begun = len(received)
        await until(lambda: len(received) > begun)
        await decide(proxy, call, decision)
        return await step

    provider.script, proxy.server.pipeline.approvals.silence_s = refund_script, 0.005
    proxy.set_policy(APPROVE)
    async with tapped(proxy.url()) as (url, _, received), sdk_loop(sdk, url) as loop:
        await loop.step()
        with pytest.raises(SDK_ERRORS, match="A person denied it"):
            await decided_after_heartbeats("deny")
        assert loop.ran == [LOOK_UP]
        await proxy.api("/api/runs/last/resume", "POST")
        assert await decided_after_heartbeats("approve") == "Refunding."
        assert (await loop.run(), loop.ran) == ("Done.", [LOOK_UP, REFUND])
    assert [run["state"] for run in await proxy.runs()] == ["finished"]


@pytest.mark.parametrize("tool", ["look_up", "refund"])
@pytest.mark.reverse_only
async def test_a_denial_and_its_resume_survive_restarts(proxy, provider, tool):
    """At the first step, and with Gemini, no id in the history leads back to the run."""
    provider.script = refund_script
    proxy.set_policy(f'[defaults.tools.{tool}]\naction = "deny"')
    async with AsyncExitStack() as stack:
        loops = [await stack.enter_async_context(sdk_loop(api, proxy.url(project=api))) for api in APIS]
        paid = []
        for _ in range(2):
            for loop in loops:
                with pytest.raises(SDK_ERRORS, match="denies"):
                    await loop.run()
            paid.append(len(provider.seen))
            await proxy.restart()
        assert paid[0] == paid[1]
        for run in await proxy.runs():
            await proxy.api(f"/api/runs/{run['trace_id']}/resume", "POST")
        proxy.write_policy("")
        await proxy.restart()
        for loop in loops:
            await loop.run()
    assert [(run["state"], run["steps"]) for run in await proxy.runs()] == [("finished", 4)] * len(APIS)


async def test_one_approval_lets_one_reply_through(proxy, provider):
    first = refunding(proxy, run="job")
    await waiting_clients(proxy, 1)
    second = refunding(proxy, run="job")
    await waiting_clients(proxy, 2)
    await decide(proxy, *await held(proxy), "approve")
    assert ((await first).status, (await second).status, len(provider.seen)) == (503, 200, 1)


async def test_a_twin_from_another_user_or_key_is_held_apart(proxy):
    first = refunding(proxy)
    await held(proxy)
    twin, other_key = refunding(proxy), refunding(proxy, headers={"authorization": "Bearer another"})
    calls = await held(proxy, 3)
    assert len({call["trace_id"] for call in calls}) == 3
    for call, decision in zip(calls, ("approve", "deny", "deny"), strict=True):
        await decide(proxy, call, decision)
    assert [got.status for got in await asyncio.gather(first, twin, other_key)] == [200, 403, 403]
    assert (await proxy.api(f"/api/approvals/{calls[1]['id']}/approve", "POST")).status == 404


@pytest.mark.parametrize("scope", ["runs/last", "projects/default", "everything"])
async def test_a_stop_ends_the_wait(proxy, scope):
    asking = refunding(proxy)
    (call,) = await held(proxy)
    await proxy.api(f"/api/{scope}/stop", "POST")
    assert "A person stopped" in (await asking).error
    assert await state(proxy, call["trace_id"]) == ("stopped", "human")


async def test_an_approved_reply_is_not_handed_to_a_run_that_was_stopped_since(proxy):
    asking = refunding(proxy, run="job")
    (call,) = await held(proxy)
    asking.cancel()
    await waiting_clients(proxy, 0)
    await decide(proxy, call, "approve")
    await proxy.api("/api/runs/last/stop", "POST")
    assert (await refunding(proxy, run="job")).status == 403


async def test_a_denial_ends_the_runs_other_waits(proxy):
    asking = [refunding(proxy, run="job", task=task) for task in ("One.", "Two.")]
    await decide(proxy, (await held(proxy, 2))[0], "deny")
    assert [got.status for got in await asyncio.gather(*asking)] == [403, 403]


@pytest.mark.parametrize(("bound", "room"), [("MAX_HELD", 1), ("MAX_HELD_BYTES", 800)])
async def test_past_the_bound_a_call_is_denied_and_a_decision_makes_room(proxy, monkeypatch, bound, room):
    monkeypatch.setattr(approvals, bound, room)
    for _ in range(2):
        asking = refunding(proxy)
        (call,) = await held(proxy)
        assert "can wait at once" in (await refunding(proxy, task=call["id"])).error
        await decide(proxy, call, "approve")
        assert (await asking).status == 200


async def test_at_shutdown_the_client_is_told_to_ask_again(proxy):
    asking = refunding(proxy)
    (call,) = await held(proxy)
    await proxy.restart()
    assert ((await asking).status, await state(proxy, call["trace_id"])) == (503, ("running", None))


async def test_a_wait_that_was_open_at_a_crash_is_closed_at_the_next_start(unstarted, provider):
    proxy = unstarted
    proxy.write_policy(APPROVE)
    await proxy.spawn()
    provider.play(Turn(calls=[REFUND]))
    asking = asyncio.gather(Agent(proxy).step(), return_exceptions=True)
    (call,) = await held(proxy)
    await proxy.stop()
    await asking
    await proxy.start()
    assert await state(proxy, call["trace_id"]) == ("running", None)


async def test_the_key_is_masked_for_the_person_and_not_for_the_agent(proxy):
    asking = refunding(proxy, arguments={"key": KEY})
    (call,) = await held(proxy)
    await decide(proxy, call, "approve")
    assert (call["calls"][0]["arguments"], KEY.encode() in (await asking).body) == (
        '{"key":"[masked]"}',
        True,
    )


async def test_nobody_answering_is_audited(proxy):
    await refunding(proxy, policy=f"{APPROVE}[defaults]\napproval_timeout_seconds = 0")
    assert (await audit(proxy))[-1] == ("deny", "timeout")


def calling(*tools):
    return [Turn(calls=[(tool, {})]) for tool in tools]


async def test_a_way_out_needs_approval_only_after_private_data_and_untrusted_content(proxy, provider):
    proxy.set_policy(LABELS)
    provider.play(*calling("read_mail", "send", "browse", "send"), Turn("Done."))
    running = asyncio.create_task(Agent(proxy).loop())
    (call,) = await held(proxy)
    assert call["step"] == 4 and "`read_mail`" in call["reason"] and "`browse`" in call["reason"]
    await decide(proxy, call, "approve")
    assert (await running).status == 200


async def test_a_tool_does_not_count_against_its_own_first_call(proxy, provider):
    proxy.set_policy(LABELS.replace('["untrusted"]', '["untrusted", "outbound"]'))
    provider.play(*calling("read_mail", "browse", "browse"))
    running = asyncio.create_task(Agent(proxy).loop())
    (call,) = await held(proxy)
    await decide(proxy, call, "deny")
    assert (call["step"], (await running).status) == (3, 403)


@pytest.mark.parametrize("seen", ["before a restart, with no result", "only in the history"])
async def test_labels_count_calls_whose_results_were_never_paired(proxy, provider, seen):
    proxy.set_policy(f"{LABELS}[defaults]\napproval_timeout_seconds = 0")
    provider.play(Turn(calls=[("read_mail", {}), ("browse", {})]), *calling("send"))
    agent = Agent(proxy, run="job")
    await agent.step()
    if seen == "only in the history":
        agent.answer("text")
        agent.where = {"run": "another"}
    else:
        await proxy.restart()
        agent = Agent(proxy, task="A summary of what was read.", run="job")
    assert "sends data out" in (await agent.step()).error


async def test_observe_mode_holds_nothing_and_says_what_it_would_have(proxy, provider):
    got = await refunding(proxy, policy=f'{APPROVE}[defaults]\nmode = "observe"')
    run = await proxy.run(got.trace_id)
    assert (got.status, [event["action"] for event in run["events"]]) == (200, ["would_stop"])

    finish = asyncio.Event()

    async def slow(seen):
        reply = await seen.open_stream()
        await reply.write(seen.events(Turn("Hello."))[0])
        await finish.wait()
        return reply

    provider.script = slow
    async with proxy.http.post(
        proxy.url("/v1/messages"), json=Agent(proxy).body() | {"stream": True}
    ) as reply:
        assert b"message_start" in await reply.content.readany()
        finish.set()
