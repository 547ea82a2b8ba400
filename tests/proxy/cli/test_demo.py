import asyncio
import os
import re
import signal

import httpx

from tests.support.server import COMMAND


async def test_it_tells_each_run_and_lets_a_person_go_on(tmp_path):
    users = {"LOOP_GUARD_CONFIG": str(tmp_path / "mine.toml"), "LOOP_GUARD_DATA_DIR": str(tmp_path / "mine")}
    environment = os.environ | users | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    demo = await asyncio.create_subprocess_exec(*COMMAND, "demo", "--no-browser", env=environment, **pipes)

    async def told_until(words):
        return " ".join((await demo.stdout.readuntil(words.encode())).decode().split())

    try:
        async with asyncio.timeout(120):
            told = await told_until("Ctrl-C")
            assert "scripted" in told and "Its 3 sub-agents" in told and "kept out about" in told
            url, token = re.search(r"Dashboard (\S+)/\?token=(\S+)", told).groups()
            api = httpx.Client(base_url=url, headers={"authorization": f"Bearer {token}"}, trust_env=False)
            runs = api.get("/api/runs").json()["runs"]
            assert sorted((run["project"], run["stop_reason"] or run["state"]) for run in runs) == [
                ("coding", "finished"),
                ("coding", "no_progress"),
                ("ops", "finished"),
                ("research", "finished"),
                ("research", "run_budget_usd"),
                ("support", "waiting"),
            ]
            for run in runs:
                assert api.get(f"/api/runs/{run['trace_id']}").json()["verdict"] in told

            [held] = api.get("/api/approvals").json()["approvals"]
            api.post(f"/api/approvals/{held['id']}/approve").raise_for_status()
            assert "charged twice" in await told_until("Finished after 4 steps")

            [poor] = [run for run in runs if run["stop_reason"] == "run_budget_usd"]
            api.post(f"/api/runs/{poor['trace_id']}/resume", json={"granted_usd": 5}).raise_for_status()
            assert "over budget" in await told_until("Finished after 19 steps")
    finally:
        demo.send_signal(signal.SIGINT)
        _, errors = await demo.communicate()
    assert (demo.returncode, errors) == (0, b"")
    assert list(tmp_path.iterdir()) == []


async def test_exit_ends_although_a_run_waits_for_approval(unstarted, provider):
    collector = {"OTEL_EXPORTER_OTLP_ENDPOINT": provider.url}
    code, output, errors = await unstarted.command("demo", "--no-browser", "--exit", **collector)
    assert (code, errors, provider.seen) == (0, "", [])
    assert "Waiting for approval at step 3" in output and "token=" not in output
