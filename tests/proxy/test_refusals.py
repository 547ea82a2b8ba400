import re

import pytest

from tests.support.agent import Agent


@pytest.mark.parametrize(
    ("policy", "run", "rule", "flag"),
    [
        ("", "r~usd0", "run_budget_usd", "--budget"),
        ("max_steps = 5", "r~steps0", "max_steps", "--max-steps"),
        ("run_budget_usd = 0", "r~usd5", "run_budget_usd", None),
        ("max_steps = 0", "r~usd5", "max_steps", None),
        ("daily_budget_usd = 0", "r~usd5", "daily_budget_usd", None),
    ],
)
async def test_a_stop_names_the_flag_when_that_set_the_limit(proxy, policy, run, rule, flag):
    proxy.set_policy(f"[defaults]\n{policy}")
    got = await Agent(proxy, run=run).step()
    assert got.status == 403 and f"{rule} allows" in got.error
    named = re.findall(r"Here (\w+) comes from `loop-guard run (\S+)`, and no policy can raise it", got.error)
    assert named == ([(rule, flag)] if flag else [])
