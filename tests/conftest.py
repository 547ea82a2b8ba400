import signal
import time

import pytest

from tests.support import forward
from tests.support.cluster import unstarted_cluster
from tests.support.provider import scripted_provider
from tests.support.server import Proxy, client_session

BOTH_FRONT_ENDS = (
    "test_pipeline",
    "test_no_progress",
    "test_control",
    "test_approvals",
    "test_withholding",
    "test_relay",
)
"""The files in tests/proxy whose tests run a second time through the forward proxy, where it is installed."""
ALSO_IN_A_CLUSTER = ("test_pipeline", "test_no_progress", "test_control")
"""The files whose tests run again with their calls dealt out to two proxies that share a real Redis."""
HOUR_MARGIN_S = 30


def pytest_generate_tests(metafunc):
    test, fronts = metafunc.definition, ["reverse"]
    name = test.path.stem if test.path.parent.name == "proxy" else ""
    if name in BOTH_FRONT_ENDS and forward.INSTALLED and not test.get_closest_marker("reverse_only"):
        fronts.append("forward")
    if name in ALSO_IN_A_CLUSTER and not test.get_closest_marker("alone"):
        fronts.append("cluster")
    if len(fronts) > 1 and "unstarted" in metafunc.fixturenames:
        metafunc.parametrize("front", fronts)


@pytest.fixture(autouse=True, scope="session")
def children_hear_signals():
    """Under `nohup` or `&` these are ignored, which a child inherits. A handler it does not."""
    for number in (signal.SIGHUP, signal.SIGINT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def within_one_hour():
    """A budget's hour, day and month begin at the top of an hour, so no test starts just before one."""
    if (left_s := -time.time() % 3600) < HOUR_MARGIN_S:
        time.sleep(left_s)


@pytest.fixture
def front():
    return "reverse"


@pytest.fixture
async def provider(front, tmp_path_factory, monkeypatch):
    tls = forward.upstream_tls(tmp_path_factory.getbasetemp(), monkeypatch) if front == "forward" else None
    async with scripted_provider(tls) as running:
        yield running


@pytest.fixture
async def unstarted(front, request, tmp_path, provider):
    """A proxy to `start` or `spawn`."""
    async with client_session() as http:
        if front == "cluster":
            async with unstarted_cluster(tmp_path, provider, http) as cluster:
                yield cluster
            return
        proxy = (forward.ForwardedProxy if front == "forward" else Proxy)(tmp_path, provider, http)
        yield proxy
        await proxy.stop()
    if front == "forward" and request.path.stem in BOTH_FRONT_ENDS:
        assert proxy.forwarded, "Nothing went through the forward proxy. Mark the test `reverse_only`."


@pytest.fixture
async def proxy(unstarted):
    await unstarted.start()
    return unstarted
