"""A server whose upstreams have provider keys, and project keys for it."""

from yarl import URL

from tests.support.server import Got

PROVIDER_KEY = "held-by-the-server-0123456789"
PROVIDERS = {"team": "openai", "claude": "anthropic", "google": "google", "azure": "azure"}
HELLO = {"model": "mock-model", "messages": [{"role": "user", "content": "Hi."}]}


def with_provider_keys(proxy, policy="", more=""):
    """Each of `PROVIDERS` has `PROVIDER_KEY` and the lines in `more`. `mock` has no key."""
    upstreams = (
        f'[upstreams.{name}]\nurl = "{proxy.provider.url}"\nprovider = "{provider}"\n'
        f'key_env = "TEAM_PROVIDER_KEY"\n{more}\n'
        for name, provider in PROVIDERS.items()
    )
    proxy.set_policy("\n".join([policy, *upstreams]))


async def new_key(proxy, project="support"):
    got = await proxy.api("/api/keys", "POST", json={"project": project})
    assert got.status == 200, got.body
    return got.json["key"]


def bearer(key):
    return {"authorization": f"Bearer {key}"}


async def ask(proxy, method, path, headers=(), upstream="team", **arguments):
    """With these headers alone, and the path exactly as it is given."""
    url = URL(proxy.url(path, upstream=upstream), encoded=True)
    async with proxy.http.request(method, url, headers=headers, **arguments) as reply:
        return Got(reply.status, reply.headers, await reply.read())


async def chat(proxy, headers=(), query="", **arguments):
    return await ask(proxy, "POST", f"/v1/chat/completions{query}", headers, json=HELLO, **arguments)
