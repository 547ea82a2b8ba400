import shlex

import pytest

from tests.support.keys import new_key
from tests.support.launched import agent, run
from tests.support.provider import scripted_provider
from tests.support.server import COMMAND


def shell(*commands):
    return "sh", "-c", "; ".join(shlex.join(map(str, command)) for command in commands)


async def test_a_whole_command_is_one_run_with_its_own_output_and_code(proxy):
    command = shell(agent("a"), agent("b", "c"), ["echo", "mine"], ["exit", "7"])
    code, output, errors = await run(proxy, "--project", "Café/1", "--", *command)
    (found,) = await proxy.runs()
    assert (code, output, found["project"], found["steps"]) == (7, "mine\n", "café/1", 3)
    for part in ("3 steps", "300 in, 60 out", "$0.0018", "Findings", f"/runs/{found['trace_id']}"):
        assert part in errors
    assert proxy.token not in errors


@pytest.mark.parametrize(
    ("flags", "steps", "rule"),
    [
        ("--max-steps 1", 1, "max_steps"),
        ("--max-steps 9", 2, "max_steps"),
        ("--budget 0", 0, "run_budget_usd"),
    ],
)
async def test_flags_only_tighten_and_a_stop_has_its_own_code(proxy, flags, steps, rule):
    proxy.set_policy("[defaults]\nmax_steps = 2")
    code, _, errors = await run(proxy, *flags.split(), *shell(agent("a", "b", "c"), ["true"]))
    assert (code, len(proxy.provider.seen)) == (122, steps)
    assert "loop-guard: Stopped" in errors and "1 steps" not in errors
    assert f"A higher {flags.split()[0]} allows more, up to any {rule}" in errors
    assert (await proxy.runs())[0]["stop_reason"] == rule


async def test_a_run_is_summed_up_in_the_project_of_its_key(proxy):
    key = await new_key(proxy, "support")
    code, _, errors = await run(proxy, "--max-steps=1", *shell(agent("a", "b"), ["true"]), PROJECT_KEY=key)
    (found,) = await proxy.runs()
    assert (code, found["project"]) == (122, "support") and found["trace_id"] in errors


async def test_a_base_url_that_the_user_had_is_the_upstream(proxy):
    async with scripted_provider() as own:
        code, _, errors = await run(proxy, *agent("a"), OPENAI_BASE_URL=f"{own.url}/team/v1")
    assert (code, [seen.request.path for seen in own.seen]) == (0, ["/team/v1/chat/completions"])
    assert "Finished after 1 step" in errors


async def test_a_base_url_of_this_server_is_not_chained(proxy):
    await run(proxy, *agent("a"), OPENAI_BASE_URL=proxy.url("/v1", project="shop"))
    assert [(found["project"], found["steps"]) for found in await proxy.runs()] == [("shop", 1)]


async def test_an_inner_run_has_its_own_limit_and_cannot_escape_the_outer(proxy):
    def inner(steps):
        return *COMMAND, "run", "--max-steps", steps, *agent(*"abcdef")

    code, _, errors = await run(proxy, "--max-steps", "4", *shell(agent("a"), inner(2), inner(50)))
    assert (code, len(proxy.provider.seen), len(await proxy.runs())) == (122, 4, 1)
    assert "Stopped at step 3" in errors


async def test_no_call_is_said_so(proxy):
    code, output, errors = await run(proxy, "echo", "--budget", "x")
    assert (code, output) == (0, "--budget x\n")
    assert "no model call came through" in errors


@pytest.mark.parametrize(
    ("arguments", "environment", "code", "cause"),
    [
        (["no-such-program"], {}, 127, "command not found"),
        (["/"], {}, 126, "Permission denied"),
        (["--budget", "nan", "true"], {}, 2, "--budget"),
        (["--config", __file__, "true"], {}, 125, "follows"),
        (["true"], {"ANTHROPIC_BASE_URL": "nowhere"}, 125, "ANTHROPIC_BASE_URL cannot be used"),
        (["true"], {"LOOP_GUARD_TOKEN": "wrong"}, 125, "token"),
    ],
)
async def test_what_cannot_start_says_why(proxy, arguments, environment, code, cause):
    got, _, errors = await run(proxy, *arguments, **environment)
    assert got == code
    assert cause in errors and "Traceback" not in errors
