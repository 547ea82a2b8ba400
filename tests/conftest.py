import pytest

from tests.support.provider import scripted_provider
from tests.support.server import Proxy, client_session


@pytest.fixture
async def provider():
    async with scripted_provider() as running:
        yield running


@pytest.fixture
async def unstarted(tmp_path, provider):
    """A proxy to `start` or `spawn`."""
    async with client_session() as http:
        proxy = Proxy(tmp_path, provider, http)
        yield proxy
        await proxy.stop()


@pytest.fixture
async def proxy(unstarted):
    await unstarted.start()
    return unstarted
