import pytest

from tests.support.keys import PROVIDER_KEY, new_key, with_provider_keys


@pytest.fixture
async def key(proxy, monkeypatch):
    """Of the project `support`."""
    monkeypatch.setenv("TEAM_PROVIDER_KEY", PROVIDER_KEY)
    with_provider_keys(proxy)
    return await new_key(proxy)
