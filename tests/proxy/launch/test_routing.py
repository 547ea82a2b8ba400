import pytest

from proxy.launch import LaunchError
from proxy.launch.routing import read_guarded

OURS = "http://127.0.0.1:5000"


def test_our_own_url_is_read_under_any_name_for_loopback():
    target = read_guarded("X", "http://localhost:5000/p/shop/groq/v1/", OURS)
    assert (target.project, target.upstream, target.rest) == ("shop", "groq", "/v1")


@pytest.mark.parametrize(
    "url",
    ["", "nonsense", "http://[", "http://127.0.0.1:4000/anthropic", "http://127.0.0.1:4100/v1", "http://a"],
)
def test_other_urls_are_upstreams(url):
    assert read_guarded("X", url, OURS) is None


@pytest.mark.parametrize("url", ["http://127.0.0.1:4100/openai/v1", "https://guard.example/p/shop/anthropic"])
def test_another_loop_guard_is_neither_chained_nor_passed_by(url):
    with pytest.raises(LaunchError, match="X points at a loop-guard"):
        read_guarded("X", url, OURS)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/openai/../x"])
def test_the_server_is_never_its_own_upstream(path):
    with pytest.raises(LaunchError, match="names no upstream"):
        read_guarded("X", OURS + path, OURS)
