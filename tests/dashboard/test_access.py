import re

import pytest

from dashboard.app import ROUTERS

HTML = {"accept": "text/html"}


def test_every_route_but_the_health_check_needs_the_token(stranger):
    routes = [
        (method, route.path) for router in ROUTERS for route in router.routes for method in route.methods
    ]
    assert len(routes) > 30
    for method, path in [*routes, ("GET", "/api/openapi.json"), ("GET", "/nowhere")]:
        for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer "}):
            assert stranger.request(method, re.sub(r"{.*?}", "x", path), headers=headers).status_code == 401
    assert stranger.get("/healthz", headers={"host": "anything.test"}).status_code == 200


def test_a_browser_with_no_token_is_told_how_to_get_in(stranger):
    assert "loop-guard open" in stranger.get("/runs", headers=HTML).text
    wrong = stranger.get("/?token=wr%C3%B6ng", headers=HTML)
    assert (wrong.status_code, "not this server" in wrong.text, wrong.cookies) == (401, True, {})


def test_the_link_trades_the_token_for_a_cookie_that_is_not_the_token(stranger):
    reply = stranger.get("/runs?state=stopped&token=secret")
    assert (reply.status_code, reply.headers["location"]) == (303, "/runs?state=stopped")
    cookie = reply.headers["set-cookie"]
    assert cookie.startswith("loop_guard_4101=")
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "secret" not in cookie
    assert stranger.get("/api/runs").status_code == 200
    value = stranger.cookies.pop("loop_guard_4101")
    assert stranger.get("/api/runs", headers={"authorization": f"Bearer {value}"}).status_code == 401


@pytest.mark.parametrize("path", ["//other.test/x", "/%5Cother.test"])
def test_signing_in_never_leads_to_another_host(stranger, path):
    location = stranger.get(f"http://127.0.0.1:4101{path}?token=secret").headers["location"]
    assert re.match(r"/[^/\\]", location)


@pytest.fixture
def named(policy_file):
    policy_file.path.write_text('[dashboard]\nallowed_hosts = ["guard.test"]')
    policy_file.load()


def test_hosts(client, named):
    expected = {"localhost:9": 200, "[::1]:4101": 200, "Guard.test": 200, "rebound.test:4101": 421, "[": 421}
    assert {
        host: client.get("/api/runs", headers={"host": host}).status_code for host in expected
    } == expected


def test_another_origin_cannot_act_even_from_another_port_of_this_host(stranger, control, named):
    stranger.get("/?token=secret")
    for origin in ("http://127.0.0.1:3000", "https://other.test", "null"):
        assert stranger.post("/halts/stop", headers={"origin": origin}).status_code == 403
    assert control.acts == []
    for origin in ("http://127.0.0.1:4101", "https://guard.test"):
        assert stranger.post("/halts/stop", headers={"origin": origin}).status_code == 303


def test_the_read_only_token_sees_no_buttons_and_cannot_act(stranger, control):
    stranger.get("/?token=reader")
    assert 'popovertarget="stop-everything">' not in stranger.get("/").text
    assert stranger.post("/api/everything/stop").status_code == 403
    assert control.acts == []


def test_every_reply_forbids_content_from_elsewhere(stranger):
    for path in ("/", "/static/app.js", "/?token=secret", "/", "/nowhere"):
        policy = stranger.get(path, headers=HTML).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'") and "unsafe" not in policy
