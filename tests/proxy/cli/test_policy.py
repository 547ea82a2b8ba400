import asyncio
import json
import re

import pytest
from typer.testing import CliRunner

from loop_guard.config.parse import parse
from proxy.cli import app


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config" / "loop-guard.toml"


@pytest.fixture
def run(path):
    env = {"LOOP_GUARD_CONFIG": str(path), "LOOP_GUARD_DATA_DIR": str(path.parent)}
    return lambda *arguments: CliRunner().invoke(app, arguments, env=env)


def test_init_writes_a_valid_file_and_never_overwrites_one(run, path):
    assert "loop-guard init" in run("policy", "check").stderr
    assert run("init").exit_code == run("policy", "check").exit_code == 0
    path.write_text("# mine")
    assert run("init").exit_code == 1
    assert path.read_text() == "# mine"


def test_the_starters_examples_work_once_uncommented(run, path):
    run("init")
    config = parse(re.sub(r"(?m)^# (?=\[|\w+ = )", "", path.read_text()), "starter")
    assert config.policy("support").run_budget_usd == 0.5
    assert config.policy("support").daily_budget_usd is None


async def test_one_change_to_an_emptied_file_lifts_no_limit_of_the_running_server(proxy, run):
    proxy.set_policy("[defaults]\ndaily_budget_usd = 5")
    proxy.config.write_text("")
    places = f"--config={proxy.config}", f"--data-dir={proxy.data_dir}"
    assert "is empty" in run("policy", "check", *places).stderr
    assert (await asyncio.to_thread(run, "policy", "set", "web", "max_steps", "4", *places)).exit_code == 0
    saved = parse(proxy.config.read_text(), "saved").policy("web")
    assert (saved.daily_budget_usd, saved.max_steps) == (5, 4)


def test_set_then_show(run, path):
    run("init")
    comments = re.findall("#.*", path.read_text())
    assert "projects.web.max_steps: none -> 25" in run("policy", "set", "web", "max_steps", "25").stdout
    assert run("policy", "set", "defaults", "mode", "observe").exit_code == 0
    assert run("policy", "set", "total", "daily_budget_usd", "100").exit_code == 0
    assert re.findall("#.*", path.read_text()) == comments
    rows = [line.split(maxsplit=2) for line in run("policy", "show", "Web").stdout.splitlines()]
    assert ["max_steps", "25", "project"] in rows
    assert ["mode", '"observe"', "defaults"] in rows
    total = json.loads(run("policy", "show", "total", "--json").stdout)
    assert total["daily_budget_usd"] == {"value": 100, "origin": "total"}
    assert 'Did you mean "web"?' in run("policy", "show", "webb").stderr


def test_a_negative_amount_is_refused_by_name(run, path):
    result = run("policy", "set", "web", "run_budget_usd", "-5")
    assert result.exit_code == 1
    assert "run_budget_usd = -5: must be 0 or more" in result.stderr
    assert not path.exists()


def test_set_can_mend_what_check_finds(run, path):
    run("init")
    path.write_text("[defaults]\nmax_steps = -1\n")
    assert f"{path}, line 2" in run("policy", "check").stderr
    assert run("policy", "set", "defaults", "max_steps", "1").exit_code == 0
    assert run("policy", "check").exit_code == 0


def test_check_finds_a_provider_that_has_no_prices(run, path):
    run("init")
    path.write_text('[upstreams.a]\nurl = "http://localhost"\nprovider = "antropic"\n')
    result = run("policy", "check")
    assert result.exit_code == 1
    assert 'Did you mean "anthropic"?' in result.stderr


def test_no_list_of_models_is_not_shown_as_no_model(run):
    run("init")
    assert re.search(r"allowed_models +none \(any model\) +built in", run("policy", "show").stdout)
    assert (
        "none (any model) -> [] (no model)" in run("policy", "set", "defaults", "allowed_models", "[]").stdout
    )
    assert re.search(r"allowed_models +\[\] \(no model\) +defaults", run("policy", "show").stdout)
