import asyncio
import gzip
import json

from aiohttp import web

from collector.contents import load_bodies
from tests.support import sdks
from tests.support.agent import PATHS, Agent
from tests.support.keys import HELLO, PROVIDER_KEY, ask, bearer, chat, new_key, with_provider_keys
from tests.support.replies import Turn
from tests.support.server import KEY


def sent(seen):
    return repr((seen.request.raw_headers, seen.request.raw_path))


def credentials(seen):
    return {name.lower(): value for name, value in seen.request.headers.items() if PROVIDER_KEY in value}


async def test_the_key_is_swapped_wherever_a_client_puts_it(proxy, provider, key):
    places = [
        bearer(key),
        {"Authorization": key},
        {"X-Api-Key": key},
        {"x-goog-api-key": key},
        {"api-key": key},
    ]
    tries = [(headers, "") for headers in places]
    tries += [({}, f"?key={key}"), ({}, f"?k%65y=%6C{key[1:]}"), ({}, f"?access_token={key}")]
    tries += [([("x-api-key", KEY), ("x-api-key", key), ("authorization", f"Bearer {KEY}")], f"?key={KEY}")]
    for headers, query in tries:
        assert (await chat(proxy, headers, query)).status == 200
        seen = provider.seen.pop()
        assert credentials(seen) == {"authorization": f"Bearer {PROVIDER_KEY}"}
        assert key[4:] not in sent(seen) and KEY not in sent(seen)
        assert seen.request.raw_path == "/v1/chat/completions"
        assert seen.json == HELLO


async def test_each_provider_gets_its_key_in_its_own_header(proxy, provider, key):
    async def header(upstream, api, path=None):
        got = await ask(
            proxy, "POST", path or PATHS[api], bearer(key), upstream, json=Agent(proxy, api).body()
        )
        assert got.status == 200, got.body
        return credentials(provider.seen.pop())

    assert await header("claude", "anthropic") == {"x-api-key": PROVIDER_KEY}
    assert await header("google", "gemini") == {"x-goog-api-key": PROVIDER_KEY}
    assert [*await header("google", "chat", "/v1beta/openai/chat/completions")] == ["authorization"]
    azure = "/openai/deployments/mock-model/chat/completions?api-version=1"
    assert await header("azure", "chat", azure) == {"api-key": PROVIDER_KEY}
    with_provider_keys(proxy, more='key_header = "X-Gateway-Key"')
    assert await header("claude", "anthropic") == {"x-gateway-key": PROVIDER_KEY}


async def test_the_real_sdks_work_with_a_project_key(proxy, provider, key, monkeypatch):
    monkeypatch.setattr(sdks, "KEY", key)
    provider.script = sdks.refund_script
    for sdk in sdks.SDKS:
        async with sdks.sdk_loop(sdk, proxy.url(upstream="team")) as loop:
            assert await loop.run() == "Done."
    assert all(credentials(seen) and key not in sent(seen) for seen in provider.seen)
    assert {(run["project"], run["steps"]) for run in await proxy.runs()} == {("support", 3)}


async def test_the_key_decides_the_project_and_so_the_budget(proxy, provider, key):
    with_provider_keys(proxy, "[projects.support]\ndaily_budget_usd = 0")
    headers = bearer(key) | {"x-loop-guard-project": "rich"}
    got = await proxy.post(HELLO, headers=headers, project="rich", upstream="team")
    assert (got.status, provider.seen) == (403, [])
    assert (await proxy.run(got.trace_id))["project"] == "support"


async def test_beside_an_agents_own_key_ours_only_names_the_project(proxy, provider, key):
    headers = bearer(KEY) | {"x-loop-guard-key": key, "x-other": f"copy {key}", "openai-project": "mine"}
    for upstream in ("team", "mock"):
        got = await chat(proxy, headers, f"?a=1&copy={key}", upstream=upstream)
        assert (await proxy.run(got.trace_id))["project"] == "support"
        seen = provider.seen.pop()
        assert key not in sent(seen) and PROVIDER_KEY not in sent(seen)
        assert (seen.request.headers["authorization"], seen.request.query_string) == (f"Bearer {KEY}", "a=1")
        assert seen.request.headers["openai-project"] == "mine"
    assert (await ask(proxy, "GET", "/v1/files", headers)).status == 200


async def test_a_call_with_no_project_key_gets_no_provider_key(proxy, provider, key):
    for headers in ({}, bearer("sk-with-lgk_-inside")):
        assert (await chat(proxy, headers)).status == 200
        assert PROVIDER_KEY not in sent(provider.seen.pop())


async def test_a_key_that_cannot_be_swapped_is_refused_and_never_forwarded(proxy, provider, key, monkeypatch):
    async def refusal(headers, upstream="team"):
        got = await chat(proxy, headers, upstream=upstream)
        assert got.headers["x-should-retry"] == "false" and key not in got.error
        return got.status, got.json["error"]["code"]

    assert await refusal(bearer("lgk_" + "0" * 48)) == (401, "unknown_key")
    assert await refusal(bearer(key[:-1])) == (401, "unknown_key")
    assert await refusal({"x-loop-guard-key": "anything"}) == (401, "unknown_key")
    assert await refusal(bearer(key) | {"x-api-key": await new_key(proxy, "other")}) == (401, "two_keys")
    assert await refusal(bearer(key), "mock") == (403, "no_provider_key")
    for value in ("", "two\r\nlines"):
        monkeypatch.setenv("TEAM_PROVIDER_KEY", value)
        assert await refusal(bearer(key)) == (403, "no_provider_key")
    assert provider.seen == []


async def test_an_upstream_that_run_lent_gets_no_provider_key(proxy, provider, key):
    url = provider.url.replace("127.0.0.1", "localhost")
    lent = (await proxy.api("/api/upstreams", "POST", json={"name": "team", "url": url})).json["path"]
    got = await chat(proxy, bearer(key), upstream=lent.strip("/"))
    assert (got.status, got.json["error"]["code"], provider.seen) == (403, "no_provider_key", [])


async def test_only_model_calls_and_look_ups_pass_unless_more_is_allowed(proxy, provider, key):
    assert (await ask(proxy, "GET", "/v1/models?limit=5", bearer(key))).status == 200
    assert provider.seen.pop().request.query_string == "limit=5"
    more = [("GET", "/v1/files"), ("POST", "/v1/images/generations"), ("GET", "/v1/models?userProject=x")]
    for method, path in [*more, ("DELETE", "/v1/files/f"), ("GET", "/v1/models?limit=1;$httpMethod=DELETE")]:
        got = await ask(proxy, method, path, bearer(key))
        assert (got.status, provider.seen) == (403, []) and "key_allow_" in got.error
    allowed = 'key_allow_paths = ["GET /v1/files", "POST /v1/images/*"]\nkey_allow_query = ["userProject"]'
    with_provider_keys(proxy, more=allowed)
    assert [(await ask(proxy, *call, bearer(key))).status for call in more] == [200] * 3
    assert (await ask(proxy, "DELETE", "/v1/files", bearer(key))).status == 403


async def test_headers_that_choose_an_account_or_an_action_are_dropped(proxy, provider, key):
    risky = [
        "OpenAI-Organization",
        "OpenAI-Project",
        "x-goog-user-project",
        "X-HTTP-Method-Override",
        "Cookie",
    ]
    headers = bearer(key) | dict.fromkeys([*risky, "anthropic-beta", "content-type"], "x")
    await chat(proxy, headers)
    arrived = provider.seen.pop().request.headers
    assert [name for name in risky if name in arrived] == []
    assert (arrived["anthropic-beta"], arrived.getall("content-type")) == ("x", ["application/json"])
    with_provider_keys(proxy, more='key_allow_headers = ["openai-project"]')
    await chat(proxy, headers)
    assert [name for name in risky if name in provider.seen[-1].request.headers] == ["OpenAI-Project"]


async def test_an_unreadable_body_is_refused_even_with_no_budget(proxy, provider, key):
    for body, headers in ((b"{not json", {}), (json.dumps(HELLO).encode(), {"content-encoding": "lzma"})):
        got = await proxy.post(body, headers=bearer(key) | headers, upstream="team")
        assert (got.status, got.json["error"]["code"], provider.seen) == (400, "unreadable_request", [])


async def test_only_the_projects_own_background_job_can_be_fetched(proxy, provider, key):
    async def fetch(key, reply_id="resp_1"):
        return (await ask(proxy, "GET", f"/v1/responses/{reply_id}", bearer(key))).status

    job = {"id": "resp_1", "object": "response", "status": "queued", "output": []}
    provider.script = lambda seen: web.json_response(job)
    body = {"model": "mock-model", "input": "Hi.", "background": True}
    await proxy.post(body, "/v1/responses", bearer(key), upstream="team")
    assert (await fetch(await new_key(proxy, "other")), await fetch(key, "resp_2")) == (403, 403)
    job |= {"status": "completed", "usage": {"input_tokens": 7, "output_tokens": 3}}
    assert await fetch(key) == 200
    assert [run["input_tokens"] for run in await proxy.runs()] == [7]


async def test_an_echoed_provider_key_reaches_neither_the_agent_nor_the_store(proxy, provider, key):
    error = json.dumps({"error": {"message": f"Incorrect API key: {PROVIDER_KEY}."}}).encode()

    async def streamed(seen):
        reply = await seen.open_stream()
        for byte in b"data: " + error + b"\n\n":
            await reply.write(bytes([byte]))
            await asyncio.sleep(0)
        return reply

    scripts = [
        lambda seen: web.Response(status=401, body=error, headers={"x-echo": PROVIDER_KEY}),
        lambda seen: web.Response(
            status=401, body=gzip.compress(error), headers={"content-encoding": "gzip"}
        ),
        lambda seen: web.Response(body=error),
        streamed,
    ]
    for provider.script in scripts:
        for got in (await chat(proxy, bearer(key)), await ask(proxy, "GET", "/v1/models", bearer(key))):
            assert b"Incorrect API key: " + b"*" * len(PROVIDER_KEY) + b"." in got.body
            assert PROVIDER_KEY not in str(got.headers)

    provider.play(Turn("Seen."))
    other = await new_key(proxy, "other")
    task = f"My variables: {key} {PROVIDER_KEY} {other} and so on."
    agent = Agent(proxy, task=task, headers=bearer(key), upstream="team")
    await agent.step()
    assert "and so on" in (await proxy.run(agent.trace_id))["title"]
    with proxy.server.store.cursor() as db:
        bodies = load_bodies(db, [row[0] for row in db.execute("SELECT key FROM contents").fetchall()])
    files = [
        path.read_bytes()
        for path in proxy.data_dir.rglob("*")
        if path.is_file() and "duckdb" not in path.name
    ]
    stored = b"".join([*bodies.values(), *files, (await proxy.api("/api/runs")).body])
    assert b"Incorrect API key" in stored and b"My variables" in stored
    assert [secret for secret in (key, PROVIDER_KEY, other) if secret.encode() in stored] == []
