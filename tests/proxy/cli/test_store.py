import asyncio

import pytest
from typer.testing import CliRunner

from collector.store import Store
from proxy.cli import app
from tests.support.agent import Agent
from tests.support.server import until
from tests.support.stored import content, query, runs, span, texts


async def command(data_dir, *arguments):
    arguments = [*map(str, arguments), "--data-dir", str(data_dir)]
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
    return result.exit_code, result.output


@pytest.fixture(params=["serving", "stopped"])
async def one_run(request, proxy):
    agent = Agent(proxy, task="A private task.")
    await agent.step()
    if request.param == "stopped":
        await proxy.stop()
    return agent.trace_id


async def test_delete_takes_the_run_leaves_its_spend_and_is_audited(proxy, one_run):
    code, output = await command(proxy.data_dir, "delete", one_run[:8])
    assert code == 0 and f"Deleted run {one_run}" in output
    assert await command(proxy.data_dir, "delete", "ab") == (1, "loop-guard: No run has the id ab.\n")
    await proxy.stop()
    with Store(proxy.data_dir) as store:
        assert (runs(store), texts(store)) == ({}, [])
        assert query(store, "SELECT trace_id, action, via FROM audits") == [(one_run, "delete", "cli")]
        assert store.spend_since(0)


async def test_a_backup_restores(proxy, one_run, tmp_path):
    target = tmp_path / "restored" / "store.duckdb"
    code, output = await command(proxy.data_dir, "backup", target)
    assert code == 1 and "Cannot write" in output
    target.parent.mkdir()
    assert (await command(proxy.data_dir, "backup", target))[0] == 0
    assert "already exists" in (await command(proxy.data_dir, "backup", target))[1]
    assert target.stat().st_mode == (proxy.data_dir / "store.duckdb").stat().st_mode
    await until(lambda: not list(proxy.data_dir.glob("backup-*")))
    with Store(target.parent) as store:
        assert list(runs(store)) == [one_run]
        assert "A private task." in texts(store)


async def test_a_deleted_run_that_goes_on_keeps_its_limits_and_stores_a_repeated_reply_again(proxy):
    proxy.set_policy("[defaults]\nmax_steps = 2")
    agent = Agent(proxy, task="The task.", run="mine")
    await agent.step()
    assert (await proxy.api(f"/api/runs/{agent.trace_id}", "DELETE")).status == 200
    for status in (200, 403):
        agent.say("More.")
        assert (await agent.step()).status == status
    assert await asyncio.to_thread(texts, proxy.server.store) == ["Hello.", "More."]


async def test_the_server_prunes_by_the_policy_file(unstarted):
    with Store(unstarted.data_dir) as store:
        store.write([span(at_us=1), content("old")])
    unstarted.write_policy("[retention]\ncontent_days = 1")
    await unstarted.start()
    assert await until(lambda: texts(unstarted.server.store) == [])


async def test_compact_needs_a_store_that_is_not_in_use(tmp_path):
    assert await command(tmp_path, "compact") == (1, f"loop-guard: There is no store in {tmp_path}.\n")
    with Store(tmp_path):
        code, output = await command(tmp_path, "compact")
    assert code == 1 and "in use" in output
    code, output = await command(tmp_path, "compact")
    assert code == 0 and "now takes" in output
