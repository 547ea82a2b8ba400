import asyncio
import json

from tests.support.agent import Agent
from tests.support.people import command
from tests.support.replies import Turn
from tests.support.server import until


async def test_spent_held_and_left_with_and_without_a_server(proxy, provider):
    assert "No hourly, daily or monthly budget" in (await command(proxy, "budgets"))[1]
    proxy.set_policy("[projects.shop]\nmonthly_budget_usd = 5\n[total]\nmonthly_budget_usd = 20")
    answer = asyncio.get_running_loop().create_future()
    provider.script = lambda seen: answer
    asking = asyncio.create_task(Agent(proxy, project="shop", fields={"max_tokens": 100_000}).step())
    await until(lambda: provider.seen)

    async def table():
        return [line.split()[:6] for line in (await command(proxy, "budgets"))[1].splitlines()[1:]]

    assert (await table())[1] == ["shop", "monthly", "$5.00", "$0.00", "$1.50", "$3.50"]
    answer.set_result(Turn("Done.", input_tokens=0, output_tokens=50_000))
    await asking
    for _ in ("served", "stored"):
        assert await table() == [
            ["(all)", "monthly", "$20.00", "$0.75", "$0.00", "$19.25"],
            ["shop", "monthly", "$5.00", "$0.75", "$0.00", "$4.25"],
        ]
        row = json.loads((await command(proxy, "budgets", "--json"))[1])["budgets"][1]
        assert row["left_usd"] == 4.25 and row["resets_at"].endswith("-01T00:00:00Z")
        await proxy.stop()


async def test_another_policy_file_is_not_taken_for_the_running_servers(proxy, tmp_path):
    code, output = await command(proxy, "budgets", "--config", str(tmp_path / "other.toml"))
    assert code == 0 and f"the running server's, from {proxy.config}" in output
