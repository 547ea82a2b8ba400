"""The dashboard's lesser tokens, on every route of the real server."""

import re

import pytest
from yarl import URL

from proxy.settings import StartError
from tests.support.keys import HELLO, bearer, new_key
from tests.support.people import audit


@pytest.fixture
async def routes(unstarted, monkeypatch):
    from dashboard.app import ROUTERS

    monkeypatch.setenv("LOOP_GUARD_READ_TOKEN", "reader")
    monkeypatch.setenv("LOOP_GUARD_TRACES_TOKEN", "reporter")
    await unstarted.start()
    trace_id = (await unstarted.post(HELLO)).trace_id
    listed = (await unstarted.api("/api/openapi.json")).json["paths"]
    found = {(method.upper(), path) for path, methods in listed.items() for method in methods}
    found |= {(method, r.path) for router in ROUTERS for r in router.routes for method in r.methods}
    assert {("POST", "/api/backup"), ("POST", "/api/keys"), ("POST", "/v1/traces")} < found
    return sorted((m, re.sub(r"{.*?}", "1", path.replace("{trace_id}", trace_id))) for m, path in found)


async def test_the_read_only_token_changes_nothing_and_gets_no_secret(unstarted, routes):
    proxy = unstarted
    key = await new_key(proxy)
    before = proxy.config.read_text(), await audit(proxy), await proxy.runs()
    secrets = [proxy.token, key[12:], proxy.server.keyring.check(key).digest]
    for method, path in routes:
        got = await proxy.api(path, method, headers=bearer("reader"))
        assert (got.status in (401, 403)) == (method not in ("GET", "HEAD")), (method, path)
        assert [secret for secret in secrets if secret.encode() in got.body] == []
    assert (await proxy.api("/api/backup", headers=bearer("reader"))).status == 405
    assert (proxy.config.read_text(), await audit(proxy), await proxy.runs()) == before


async def test_the_token_for_traces_opens_one_route(unstarted, routes):
    statuses = {
        path: (await unstarted.api(path, method, headers=bearer("reporter"), json={})).status
        for method, path in [*routes, ("GET", "/?token=reporter")]
    }
    assert {path: status for path, status in statuses.items() if status != 401} == {
        "/healthz": 200,
        "/v1/traces": 200,
    }


async def test_a_lesser_token_cannot_be_the_main_one(unstarted, monkeypatch):
    for name in ("LOOP_GUARD_TOKEN", "LOOP_GUARD_READ_TOKEN"):
        monkeypatch.setenv(name, "same")
    with pytest.raises(StartError, match="LOOP_GUARD_READ_TOKEN is the same"):
        await unstarted.start()


@pytest.mark.parametrize("token", ["+a/b+c=", "a&b#c d%20"])
async def test_the_link_signs_in_whatever_the_token_holds(unstarted, monkeypatch, token):
    monkeypatch.setenv("LOOP_GUARD_TOKEN", token)
    await unstarted.start()
    link = URL(unstarted.addresses.link(token), encoded=True)
    async with unstarted.http.get(link, allow_redirects=False) as reply:
        assert reply.status == 303
