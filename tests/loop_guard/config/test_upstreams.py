import pytest

from loop_guard.config.parse import parse
from loop_guard.config.schema import Upstream
from loop_guard.config.upstreams import built_in
from loop_guard.prices import PriceBook


def upstream(name, keys):
    return parse(f"upstreams.{name} = {{ {keys} }}", "policy.toml").upstreams[name]


def test_every_built_in_provider_is_in_the_price_list():
    listed = {provider.id for provider in PriceBook({}).warm().providers}
    assert {it.provider for it in built_in().values()} - listed == {""}


def test_a_built_in_keeps_its_provider_and_limit_field_at_another_url():
    assert upstream("openai", 'url = "http://127.0.0.1:9/"') == Upstream(
        url="http://127.0.0.1:9", provider="openai", limit_field="max_completion_tokens"
    )


def test_a_built_in_keeps_its_url():
    assert upstream("groq", "free = true").url == built_in()["groq"].url


@pytest.mark.parametrize(
    ("name", "url", "provider"),
    [
        ("work", "https://acme.openai.azure.com", "azure"),
        ("openai", "https://acme.openai.azure.com/openai", "azure"),
        ("eu", "https://europe-west4-aiplatform.googleapis.com", "google"),
        ("second", "https://API.anthropic.com:443", "anthropic"),
        ("other", "https://example.test/acme.openai.azure.com", ""),
    ],
)
def test_a_known_host_tells_the_provider(name, url, provider):
    assert upstream(name, f'url = "{url}"').provider == provider


@pytest.mark.parametrize(
    ("name", "keys", "free"),
    [
        ("ollama", "", True),
        ("ollama", 'url = "http://[::1]:9"', True),
        ("ollama", 'url = "https://ollama.com"', False),
        ("local", 'url = "http://localhost:11434"', True),
        ("local", 'url = "http://127.0.0.1:11434", provider = "openai"', False),
        ("local", 'url = "http://127.0.0.1:4000"', False),
    ],
)
def test_only_ollama_on_loopback_is_free_unasked(name, keys, free):
    assert upstream(name, keys).free is free
