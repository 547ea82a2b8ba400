"""Alerts from a running server to a receiver."""

import asyncio
import logging
import time

import pytest
from aiohttp import web
from standardwebhooks import Webhook

from collector.journal import Journal
from collector.writer import Writer
from proxy.alerts import watch
from tests.support.agent import Agent
from tests.support.people import APPROVE, decide, held, refunding
from tests.support.replies import Turn
from tests.support.server import KEY, until
from tests.support.webhook import SECRET, SECRET_PATH, receiving

NO_STEPS = "[defaults]\nmax_steps = 0\n"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(watch, "FIRST_RETRY_S", 0.005)
    monkeypatch.setattr(watch, "LOOK_S", 0.02)
    monkeypatch.setattr(watch, "CLOSING_S", 60)


async def all_types(proxy, receiver):
    """A queue keeps its order, so nothing earlier can still be on its way once this stop has arrived."""
    await proxy.api("/api/projects/the-end/stop", "POST")
    await receiver.got(proxy, 1)
    await until(lambda: receiver.seen[-1].json["data"]["project"] == "the-end")
    return [seen.json["type"] for seen in receiver.seen[:-1]]


async def test_a_stop_is_told_once_signed_with_a_link_and_no_transcript(proxy, receiver, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    proxy.set_policy(NO_STEPS + receiver.table('secret_env = "HOOK_SECRET"'))
    agent = Agent(proxy, task="A private task.", project="shop")
    for _ in range(3):
        await agent.step()
    await receiver.got(proxy, 1)
    await proxy.restart()
    assert await all_types(proxy, receiver) == ["run.stopped"]
    seen = receiver.seen[0]
    assert Webhook(SECRET).verify(seen.body, dict(seen.request.headers))["data"] == {
        "project": "shop",
        "message": "The run has taken 0 steps, and max_steps allows 0.",
        "link": f"{proxy.addresses.dashboard_url}/runs/{agent.trace_id}",
        "rule": "max_steps",
        "trace_id": agent.trace_id,
        "step": 0,
    }


async def test_a_held_call_is_told_without_its_arguments(proxy, receiver):
    table = receiver.table('dashboard_url = "https://guard.example/"')
    asking = refunding(proxy, APPROVE + table, arguments={"card": "a private number"})
    (call,) = await held(proxy)
    (alert,) = await receiver.got(proxy, 1)
    assert (alert["type"], alert["data"]["approval_id"]) == ("approval.waiting", call["id"])
    assert alert["data"]["link"] == f"https://guard.example/approvals#held-{call['id']}"
    await decide(proxy, call, "deny")
    await asking
    assert await all_types(proxy, receiver) == ["approval.waiting", "run.stopped"]
    for secret in ("a private number", KEY, proxy.token):
        assert not any(secret.encode() in seen.body for seen in receiver.seen)


async def test_a_budget_is_told_once_at_80_percent_and_once_when_it_stops_a_call(proxy, provider, receiver):
    proxy.set_policy("[defaults]\nmonthly_budget_usd = 1\n" + receiver.table())

    async def spend(usd):
        provider.play(Turn("Done.", input_tokens=0, output_tokens=round(usd / 15e-6)))
        return (await Agent(proxy).step()).status

    assert [await spend(0.79), await spend(0.02)] == [200, 200]
    (warning,) = await receiver.got(proxy, 1)
    assert (warning["type"], round(warning["data"]["spent_usd"], 2)) == ("budget.warning", 0.81)
    await proxy.restart()
    assert [await spend(0.188), await spend(0)] == [200, 403]
    await receiver.got(proxy, 3)
    await proxy.restart()
    assert await spend(0) == 403
    assert await all_types(proxy, receiver) == ["budget.warning", "budget.used_up", *["run.stopped"] * 2]


async def test_failing_recording_is_told_once(proxy, receiver, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    proxy.set_policy(receiver.table())
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "append", full)
            await Agent(proxy).step()
            await until(lambda: receiver.seen)
            await asyncio.sleep(2 * watch.LOOK_S)
        await Agent(proxy).step()
    assert await all_types(proxy, receiver) == ["recording.failing"]


async def test_a_webhook_gets_only_its_events_and_projects_and_one_alert_for_a_project(proxy, receiver):
    async with receiving() as money:
        tables = receiver.table('projects = ["Shop-*", "the-end"]')
        proxy.set_policy(tables + money.table('events = ["budget.used_up"]', name="money"))
        for project in ("lab", "shop-eu"):
            await proxy.api(f"/api/projects/{project}/stop", "POST")
            assert (await Agent(proxy, project=project).step()).status == 403
        assert await all_types(proxy, receiver) == ["run.stopped"]
        await proxy.stop()
        assert (receiver.seen[0].json["data"]["project"], money.seen) == ("shop-eu", [])


async def test_retries_back_off_honour_retry_after_keep_their_id_and_log_no_url(proxy, receiver, caplog):
    answers = [web.Response(status=500) for _ in range(2)]
    answers += [web.Response(status=429, headers={"retry-after": "0.2"}), web.Response(status=204)]
    receiver.server.play(*answers)
    caplog.set_level(logging.INFO)
    proxy.set_policy(NO_STEPS + receiver.table())
    await Agent(proxy).step()
    await receiver.got(proxy, 4)
    first, second, third = [record.args[1] for record in caplog.records if "sent again" in record.msg]
    assert first < second < third == 0.2
    assert len({seen.request.headers["webhook-id"] for seen in receiver.seen}) == 1
    assert "alerts.ops.url" in caplog.text and SECRET_PATH not in caplog.text


@pytest.mark.parametrize("status", [302, 404])
async def test_a_refusal_or_a_redirect_is_final_and_holds_up_no_later_alert(proxy, receiver, caplog, status):
    receiver.answer(status, 200, location=receiver.url)
    proxy.set_policy(NO_STEPS + receiver.table())
    await Agent(proxy).step()
    assert await all_types(proxy, receiver) == ["run.stopped"]
    assert f"given up: it answered {status}" in caplog.text


async def test_a_silent_receiver_delays_no_call_and_gets_its_alert_after_a_restart(
    proxy, receiver, monkeypatch
):
    monkeypatch.setattr(watch, "CLOSING_S", 0)
    receiver.server.script = lambda seen: asyncio.Event().wait()
    proxy.set_policy("[projects.shop]\nmax_steps = 0\n" + receiver.table())
    await Agent(proxy, project="shop").step()
    await receiver.got(proxy, 1)
    assert (await Agent(proxy).step()).status == 200
    receiver.answer(200)
    await proxy.restart()
    assert await all_types(proxy, receiver) == ["run.stopped"] * 2
    assert len({seen.request.headers["webhook-id"] for seen in receiver.seen[:2]}) == 1


async def test_a_missing_secret_is_logged_at_once_and_nothing_goes_unsigned(proxy, receiver, caplog):
    proxy.set_policy(NO_STEPS + receiver.table('secret_env = "NOT_SET_ANYWHERE"'))
    await until(lambda: "NOT_SET_ANYWHERE is not set" in caplog.text)
    await Agent(proxy).step()
    await proxy.stop()
    assert receiver.seen == []


async def test_a_stop_in_a_slow_last_batch_is_told(proxy, receiver, monkeypatch):
    def slow(*arguments, commit=Writer._commit, **options):
        time.sleep(0.5)
        commit(*arguments, **options)

    proxy.set_policy(NO_STEPS + receiver.table())
    with monkeypatch.context() as patch:
        patch.setattr(watch, "CLOSING_S", 0)
        patch.setattr(Writer, "_commit", slow)
        await Agent(proxy).step()
        await proxy.restart()
    assert set(await all_types(proxy, receiver)) == {"run.stopped"}
