"""What docs/deployment.md tells people to set up."""

import asyncio
import os
import re
import shutil
import socket
import ssl
from contextlib import suppress
from pathlib import Path

import pytest
import trustme

from loop_guard.config.parse import parse
from tests.support.keys import HELLO, new_key
from tests.support.replies import Turn
from tests.support.server import Got

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "deployment.md").read_text("utf-8")
DASHBOARD, AGENTS = "guard.example.com", "llm.example.com"


def blocks(language, text):
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


def test_the_policies_in_the_docs_are_valid():
    examples = blocks("toml", PAGE + (DOCS / "keys.md").read_text("utf-8"))
    assert examples and all(parse(example, "example") != parse("", "empty") for example in examples)


def nginx_config(folder, port, addresses):
    (text,) = blocks("nginx", PAGE)
    ours = {"/etc/loop-guard": str(folder), "listen 443": f"listen 127.0.0.1:{port}"}
    ours |= {"http://127.0.0.1:4100;": f"{addresses.proxy_url};"}
    ours |= {"http://127.0.0.1:4101;": f"{addresses.dashboard_url};"}
    for theirs, here in ours.items():
        text = text.replace(theirs, here)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    alone = "daemon off; master_process off;" + ("user root;" if os.getuid() == 0 else "")
    return f"{alone} pid {folder}/pid; events {{}} http {{ {scratch} {text} }}"


@pytest.fixture
async def through_nginx(proxy, tmp_path):
    if not shutil.which("nginx") and os.environ.get("CI") != "true":
        pytest.skip("needs nginx on PATH")
    proxy.set_policy(blocks("toml", PAGE.partition("### Behind a reverse proxy")[2])[0])
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    issued = authority.issue_cert(DASHBOARD, AGENTS)
    issued.cert_chain_pems[0].write_to_path(tmp_path / "fullchain.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (config := tmp_path / "nginx.conf").write_text(nginx_config(tmp_path, port, proxy.addresses))
    nginx = await asyncio.create_subprocess_exec("nginx", "-e", "stderr", "-p", tmp_path, "-c", config)

    def request(method, name, path, headers=(), **arguments):
        secure = {"ssl": context, "server_hostname": name, "allow_redirects": False}
        url, headers = f"https://127.0.0.1:{port}{path}", {"host": name, **dict(headers)}
        return proxy.http.request(method, url, headers=headers, **secure, **arguments)

    try:
        async with asyncio.timeout(20):
            while not (tmp_path / "pid").exists():
                assert nginx.returncode is None
                await asyncio.sleep(0.01)
        yield request
    finally:
        with suppress(ProcessLookupError):
            nginx.terminate()
        await nginx.wait()


async def test_the_dashboard_works_behind_nginx(proxy, through_nginx):
    async def got(method, path, **headers):
        async with through_nginx(method, DASHBOARD, path, headers) as reply:
            return Got(reply.status, reply.headers, await reply.read())

    assert (await got("GET", "/runs")).status == 401
    signed_in = await got("GET", f"/runs?token={proxy.token}")
    assert signed_in.headers["location"] == "/runs" and "Secure" in signed_in.headers["set-cookie"]
    cookie = signed_in.headers["set-cookie"].partition(";")[0]
    page = await got("GET", "/runs", cookie=cookie)
    assets = re.findall(r'"(/static/[^"]+)"', page.body.decode())
    assert assets and {(await got("GET", asset)).status for asset in assets} == {200}
    assert (await got("GET", "/runs/", cookie=cookie)).headers["location"] == f"https://{DASHBOARD}/runs"
    assert (await got("POST", "/halts/stop", cookie=cookie, origin=f"https://{AGENTS}")).status == 403
    stopped = await got("POST", "/halts/stop", cookie=cookie, origin=f"https://{DASHBOARD}")
    assert (stopped.status, stopped.headers["location"][0]) == (303, "/")
    assert (await proxy.post(HELLO, headers={"x-loop-guard-key": await new_key(proxy)})).status == 403


async def test_the_proxy_needs_a_key_and_streams_behind_nginx(proxy, provider, through_nginx):
    async def stalling(seen):
        reply = await seen.open_stream()
        await reply.write(seen.events(Turn("Hello."))[0])
        await asyncio.Event().wait()

    provider.script = stalling
    call, body = ("POST", AGENTS, "/mock/v1/chat/completions"), HELLO | {"stream": True}
    async with through_nginx(*call, json=body) as reply:
        assert reply.status == 401
    async with through_nginx(*call, {"x-loop-guard-key": await new_key(proxy)}, json=body) as reply:
        assert (await reply.content.readany()).startswith(b"data: ")
