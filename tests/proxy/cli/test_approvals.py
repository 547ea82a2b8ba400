import asyncio
import json

import pytest

from tests.support.agent import Agent
from tests.support.people import audit, command, held, refunding
from tests.support.replies import Turn


@pytest.mark.parametrize(("decision", "status"), [("approve", 200), ("deny", 403)])
async def test_a_held_call_is_listed_and_decided_once(proxy, decision, status):
    asking = refunding(proxy)
    (call,) = await held(proxy)
    listing = (await command(proxy, "approvals"))[1]
    assert listing.startswith(f"{call['id']}  run {call['trace_id'][:12]}") and '| {"order":7}' in listing
    assert json.loads((await command(proxy, "approvals", "--json"))[1]) == {"approvals": [call]}
    assert (await command(proxy, decision, ""))[0] == 1
    assert (await command(proxy, decision, call["id"][:4]))[0] == 0
    assert ((await asking).status, (await audit(proxy))[-1]) == (status, (decision, "cli"))
    assert "decided already" in (await command(proxy, decision, call["id"]))[1]
    assert await command(proxy, "approvals") == (0, "Nothing waits for approval.\n")


async def test_what_would_hide_a_part_of_a_command_is_shown(proxy, provider):
    proxy.set_policy('[defaults.tools.bash]\naction = "approve"')
    provider.play(Turn("```bash\nrm -r x\r\x1b[2Kls \u202e\n\x9b0m\n```"))
    asking = asyncio.create_task(Agent(proxy).step())
    (call,) = await held(proxy)
    lines = (await command(proxy, "approvals"))[1].split("\n")
    assert lines[2:] == ["  bash", r"    | rm -r x\r\x1b[2Kls \u202e", r"    | \x9b0m", ""]
    await command(proxy, "deny", call["id"])
    await asking
