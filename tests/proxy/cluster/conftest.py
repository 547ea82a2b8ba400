import pytest

from tests.support.cluster import LEASE_S, unstarted_cluster
from tests.support.server import client_session


@pytest.fixture
def lease_s():
    return LEASE_S


@pytest.fixture
async def unstarted(tmp_path, provider, lease_s):
    async with (
        client_session() as http,
        unstarted_cluster(tmp_path, provider, http, lease_s=lease_s) as cluster,
    ):
        yield cluster


@pytest.fixture
async def cluster(unstarted):
    await unstarted.start()
    return unstarted
