import os
import re
import signal
import sys

import psutil
import pytest

from proxy.addresses import Addresses, read_token
from tests.support.launched import agent, finish, launch, run
from tests.support.server import until


@pytest.fixture
def folder(unstarted):
    yield unstarted.data_dir
    if left := Addresses.load(unstarted.data_dir):
        os.kill(left.pid, signal.SIGKILL)


def has_left(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_commands_share_a_server_that_outlives_each_and_then_leaves(unstarted, folder):
    interrupted, killed, last = [await launch(unstarted, *agent("a", "wait", "b")) for _ in range(3)]
    for process in (interrupted, killed, last):
        assert await process.stdout.readline() == b"waiting\n"
    server = Addresses.load(folder)
    os.killpg(interrupted.pid, signal.SIGINT)
    os.killpg(killed.pid, signal.SIGKILL)
    assert [(await finish(process))[0] for process in (interrupted, killed)] == [
        -signal.SIGINT,
        -signal.SIGKILL,
    ]

    code, _, errors = await unstarted.command("serve", "--port", "0", "--dashboard-port", "0")
    assert code == 1 and "commands still use it (1)" in errors

    code, _, errors = await finish(last)
    assert code == 0 and "Finished after 2 steps" in errors
    await until(lambda: has_left(server.pid))
    assert not list(folder.glob("leases/*"))


async def test_a_server_that_cannot_forward_does_not_stay_in_the_way(unstarted, folder, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['mitmproxy'] = None")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    code, _, errors = await run(unstarted, "--forward", "--linger", "60", *agent(), PYTHONPATH=path)
    assert (code, ".[forward]" in errors, Addresses.load(folder)) == (125, True, None)


async def test_the_link_works_afterwards_and_serve_takes_over(unstarted, folder):
    _, _, errors = await run(unstarted, "--linger", "60", *agent("a"))
    standby = Addresses.load(folder)
    link = re.search(r"http\S+/runs/\w+", errors)[0]
    async with unstarted.http.get(link, headers={"authorization": f"Bearer {read_token(folder)}"}) as page:
        assert page.status == 200
    await unstarted.spawn()
    assert len(await unstarted.runs()) == 1
    await until(lambda: has_left(standby.pid))


async def test_a_bad_policy_is_reported_and_nothing_is_run(unstarted, folder):
    unstarted.write_policy("[defaults]\nmax_stepz = 1")
    code, output, errors = await run(unstarted, "echo", "ran")
    assert (code, output) == (125, "")
    assert "max_stepz" in errors
