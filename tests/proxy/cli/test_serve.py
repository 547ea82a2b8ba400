import asyncio
import signal
import stat
import threading

import pytest
from yarl import URL

from collector.queries.reading import Reading
from tests.support.agent import Agent
from tests.support.replies import Turn
from tests.support.server import until


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
async def test_a_call_in_flight_finishes_at_shutdown_and_is_stored(unstarted, provider, how):
    proxy = unstarted
    await proxy.spawn()

    async def script(seen):
        await until(lambda: "Waiting" in proxy.log.read_text())
        return Turn("Done.")

    provider.script = script
    call = asyncio.create_task(Agent(proxy).step())
    await until(lambda: provider.seen)
    await proxy.stop(how)
    assert ((await call).status, proxy.process.returncode) == (200, 0)
    printed = proxy.log.read_text()
    assert (
        f"/?token={proxy.token}" in printed
        and f"OPENAI_BASE_URL={proxy.addresses.proxy_url}/openai/v1" in printed
    )
    assert not [
        p for p in [proxy.data_dir, *proxy.data_dir.rglob("*")] if stat.S_IMODE(p.stat().st_mode) & 0o077
    ]
    await proxy.start()
    assert (await proxy.run(call.result().trace_id))["steps"] == 1


async def test_a_call_past_the_deadline_is_ended_and_recorded(proxy, provider):
    provider.script = lambda seen: asyncio.Event().wait()
    call = asyncio.create_task(Agent(proxy).step())
    await until(lambda: provider.seen)
    await proxy.restart()
    await asyncio.gather(call, return_exceptions=True)
    (listed,) = await proxy.runs()
    assert [span["outcome"] for span in (await proxy.run(listed["trace_id"]))["spans"]] == ["aborted"]


async def test_a_slow_page_is_cut_short_at_shutdown_with_nothing_logged(proxy, tmp_path, monkeypatch, caplog):
    sign, records = tmp_path / "running.csv", Reading.records
    slow = f"COPY runs TO '{sign}'; SELECT sum(hash(range)) FROM range(5000000000)"
    monkeypatch.setattr(Reading, "records", lambda db, *_, **__: records(db, slow))
    page = asyncio.create_task(proxy.api("/api/runs"))
    await until(sign.exists)
    await proxy.stop()
    assert ((await page).status, caplog.text) == (503, "")
    assert "dashboard" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("hangs_up", [True, False])
async def test_an_upload_that_never_ends_neither_holds_up_a_shutdown_nor_is_logged(unstarted, hangs_up):
    proxy = unstarted
    await proxy.spawn()
    url = URL(proxy.addresses.dashboard_url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    headers = f"Host: localhost\r\nAuthorization: Bearer {proxy.token}\r\nContent-Length: 9"
    writer.write(f"POST /api/imports HTTP/1.1\r\n{headers}\r\nExpect: 100-continue\r\n\r\n".encode())
    assert b" 100 " in await reader.readline()
    if hangs_up:
        writer.close()
    await proxy.stop(signal.SIGTERM)
    writer.close()
    assert proxy.process.returncode == 0 and "ERROR" not in proxy.log.read_text()


async def test_what_keeps_it_from_starting_is_one_line(proxy, tmp_path):
    (tmp_path / "bad.toml").write_text("[defaults]\nmax_step = 3\n")
    elsewhere, taken = ("--data-dir", str(tmp_path / "other")), proxy.addresses.proxy_url.rpartition(":")[2]
    causes = {
        "in use by another": (),
        "address already in use": (*elsewhere, "--port", taken),
        "max_steps": ("--config", str(tmp_path / "bad.toml")),
        "does not exist": ("--config", str(tmp_path / "missing.toml")),
    }
    for cause, arguments in causes.items():
        code, _, errors = await proxy.command("serve", "--port", "0", "--dashboard-port", "0", *arguments)
        assert (code, len(errors.splitlines()), cause in errors) == (1, 1, True), errors


async def test_the_policy_reloads_and_a_bad_edit_changes_nothing(proxy, caplog):
    engine = proxy.server.pipeline.engine
    proxy.write_policy("[defaults]\nallowed_models = []")
    await until(lambda: engine.config.defaults.allowed_models == ())
    proxy.write_policy("[defaults]\nallowed_modles = 'none'")
    await until(lambda: "allowed_modles" in caplog.text)
    assert (await Agent(proxy).step()).status == 403
    assert b"allowed_modles" in (await proxy.api("/")).body
