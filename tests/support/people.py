"""What a person does and sees, through the API."""

import asyncio

from typer.testing import CliRunner

from proxy.cli import app
from tests.support.agent import Agent
from tests.support.replies import Turn
from tests.support.server import until

APPROVE = '[defaults.tools.refund]\naction = "approve"\n'


def refunding(proxy, policy=APPROVE, arguments=None, **agent):
    """Starts one step whose reply calls `refund`."""
    proxy.set_policy(policy)
    proxy.provider.play(Turn(calls=[("refund", arguments or {"order": 7})]))
    return asyncio.create_task(Agent(proxy, **agent).step())


async def held(proxy, count=1):
    async with asyncio.timeout(20):
        while len(calls := (await proxy.api("/api/approvals")).json["approvals"]) < count:
            await asyncio.sleep(0.005)
    return calls


async def waiting_clients(proxy, count):
    """Nothing outside shows that a request has joined a hold, or left it."""
    holds = proxy.server.pipeline.approvals._held
    await until(lambda: sum(len(hold.clients) for hold in holds.values()) == count)


async def decide(proxy, call, decision):
    got = await proxy.api(f"/api/approvals/{call['id']}/{decision}", "POST")
    assert got.status == 200, got.body


async def state(proxy, trace_id):
    run = await proxy.run(trace_id)
    return run["state"], run["stop_reason"]


async def audit(proxy):
    """Oldest first."""
    await asyncio.to_thread(proxy.server.store.flush)
    entries = (await proxy.api("/api/audit")).json["entries"]
    return [(entry["action"], entry["via"]) for entry in reversed(entries)]


async def command(proxy, *arguments):
    """The command line in this process, which is far quicker. Gives the exit code and all output."""
    places = {"LOOP_GUARD_CONFIG": str(proxy.config), "LOOP_GUARD_DATA_DIR": str(proxy.data_dir)}
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, env=places, catch_exceptions=False)
    return result.exit_code, result.output
