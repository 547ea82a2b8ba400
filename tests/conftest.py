import pytest

from tests.support import forward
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


def pytest_generate_tests(metafunc):
    path = metafunc.definition.path
    guards = path.parent.name == "proxy" and path.stem in BOTH_FRONT_ENDS
    if guards and forward.INSTALLED and "unstarted" in metafunc.fixturenames:
        only_reverse = metafunc.definition.get_closest_marker("reverse_only")
        metafunc.parametrize("front", ["reverse"] if only_reverse else ["reverse", "forward"])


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
        proxy = (forward.ForwardedProxy if front == "forward" else Proxy)(tmp_path, provider, http)
        yield proxy
        await proxy.stop()
    if front == "forward" and request.path.stem in BOTH_FRONT_ENDS:
        assert proxy.forwarded, "Nothing went through the forward proxy. Mark the test `reverse_only`."


@pytest.fixture
async def proxy(unstarted):
    await unstarted.start()
    return unstarted
