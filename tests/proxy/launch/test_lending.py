import pytest

from dashboard.control import Refused
from loop_guard.config.parse import parse
from proxy.launch.lending import Wanted, path_to
from tests.support.agent import Agent
from tests.support.provider import scripted_provider

CONFIG = parse('[upstreams.local]\nurl = "http://127.0.0.1:80"', "test")


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("", "/openai/v1"),
        ("http://127.0.0.1:80/v1/", "/local/v1"),
        ("https://api.groq.com/openai/v1", "/groq/v1"),
    ],
)
def test_a_known_upstream_is_used(url, path):
    lent = {}
    assert (path_to(Wanted("openai", url), CONFIG, lent), lent) == (path, {})


def test_a_new_one_gets_one_name_and_its_vendors_prices():
    lent = {}
    paths = {
        path_to(Wanted("openai", "https://me.openai.azure.com/openai/v1"), CONFIG, lent) for _ in range(2)
    }
    ((name, upstream),) = lent.items()
    assert paths == {f"/{name}/v1"}
    assert (upstream.url, upstream.provider) == ("https://me.openai.azure.com/openai", "azure")
    assert not path_to(Wanted("openai", "http://127.0.0.1:8000"), CONFIG, lent).startswith("/local")


@pytest.mark.parametrize(
    "url", ["https://me:secret@host/v1", "https://host/?key=secret", "secret", "http://[secret"]
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(Refused) as refused:
        path_to(Wanted("openai", url), CONFIG, {})
    assert "secret" not in str(refused.value)


async def test_it_takes_the_token_outlasts_a_reload_and_is_in_no_file(proxy):
    async with scripted_provider() as other:
        wanted = {"name": "openai", "url": other.url}
        refused = await proxy.api("/api/upstreams", "POST", json=wanted, headers={"authorization": ""})
        async with proxy.http.post(f"{proxy.addresses.proxy_url}/api/upstreams", json=wanted) as reply:
            assert (refused.status, reply.status, proxy.server.pipeline.lent_upstreams) == (401, 404, {})
        path = (await proxy.api("/api/upstreams", "POST", json=wanted)).json["path"]
        assert other.url not in proxy.config.read_text()
        proxy.set_policy("[defaults]\nmax_steps = 9")
        assert (await Agent(proxy, upstream=path[1:]).step()).status == 200
        assert (len(other.seen), proxy.provider.seen) == (1, [])
