import pytest

from tests.support.cluster import unstarted_cluster
from tests.support.server import client_session


@pytest.fixture
async def unstarted(tmp_path, provider):
    async with client_session() as http, unstarted_cluster(tmp_path, provider, http) as cluster:
        yield cluster


@pytest.fixture
async def cluster(unstarted):
    await unstarted.start()
    return unstarted
