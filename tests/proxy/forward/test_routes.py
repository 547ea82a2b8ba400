from base64 import b64encode

import pytest

from loop_guard.config.parse import parse
from proxy.forward.routes import Routes, User, read_user
from proxy.target import read_target

POLICY = """
[upstreams.a]
url = "https://gateway.test/team"
[upstreams.b]
url = "https://gateway.test/team/b"
"""


@pytest.mark.parametrize(
    ("host", "path", "upstream", "provider"),
    [
        ("api.openai.com", "/v1/responses?a=%2F", "openai", "openai"),
        ("API.Groq.com.", "/openai/v1/chat/completions", "groq", "groq"),
        ("openrouter.ai", "/api/v1/chat/completions", "openrouter", "openrouter"),
        ("api.z.ai", "/api/anthropic/v1/messages", "zai~host", "zai"),
        ("gateway.test", "/team/b/v1/messages", "b", ""),
        ("gateway.test", "/team/bb/v1/messages", "a", ""),
    ],
)
def test_a_request_leaves_the_relay_for_the_url_that_the_client_asked_for(host, path, upstream, provider):
    config, lent = parse(POLICY, "policy"), {}
    routes = Routes(lambda: config, lent)
    target = read_target(routes.relay_path(routes.upstreams_at(host, 443), path))
    found = (config.upstreams | lent)[target.upstream]
    assert (target.upstream, found.provider) == (upstream, provider)
    assert found.url + target.rest == f"https://{host.lower().rstrip('.')}{path}"


def test_only_the_hosts_and_ports_of_upstreams_are_known():
    routes = Routes(lambda: parse("", "policy"), {})
    assert list(routes.upstreams_at("localhost", 11434)) == ["ollama"]
    for address in [("openai.com", 443), ("api.openai.com.test", 443), ("127.0.0.1", 443)]:
        assert routes.upstreams_at(*address) == {}


def test_any_name_survives_the_user_name():
    user = User("é/a+b:c %41", "run~usd0.5", "p:w")
    assert read_user("Basic " + b64encode(f"{user.name}:p:w".encode()).decode()) == user
    target = read_target(f"{user.prefix}/openai")
    assert (target.project, target.run_id) == (user.project, user.run_id)
