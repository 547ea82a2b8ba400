import pytest

from tests.support.webhook import receiving


@pytest.fixture
async def receiver():
    async with receiving() as running:
        yield running
