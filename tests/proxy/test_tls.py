import ssl

import aiohttp
import pytest
import trustme

from proxy import tls
from proxy.settings import StartError
from tests.support.keys import HELLO
from tests.support.people import command

NAME = "guard.example.com"


@pytest.fixture
def authority():
    return trustme.CA()


@pytest.fixture
def files(authority, tmp_path):
    """Made out to a public name alone, with a chain."""
    issued = authority.create_child_ca().issue_cert(NAME)
    paths = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    paths["tls_cert"].write_bytes(b"".join(pem.bytes() for pem in issued.cert_chain_pems))
    issued.private_key_pem.write_to_path(paths["tls_key"])
    return paths


async def test_both_ports_speak_tls_and_commands_still_reach_the_server(unstarted, authority, files):
    proxy, context = unstarted, ssl.create_default_context()
    authority.configure_trust(context)
    secure = {"ssl": context, "server_hostname": NAME}
    await proxy.spawn("--tls-cert", files["tls_cert"], "--tls-key", files["tls_key"])
    assert proxy.addresses.proxy_url.startswith("https://")
    streamed = HELLO | {"stream": True}
    async with proxy.http.post(proxy.url("/v1/chat/completions"), json=streamed, **secure) as reply:
        assert (await reply.read()).endswith(b"[DONE]\n\n")
    signed_in = await proxy.api(f"/?token={proxy.token}", allow_redirects=False, **secure)
    assert "Secure" in signed_in.headers["set-cookie"]

    files["tls_cert"].unlink()
    code, output = await command(proxy, "runs")
    assert code == 0 and reply.headers["x-loop-guard-trace-id"][:12] in output
    with pytest.raises(aiohttp.ClientConnectorCertificateError):
        await proxy.api("/healthz", ssl=tls.trusting(trustme.CA().cert_pem.bytes().decode()))


async def test_files_that_cannot_be_used_stop_the_start(unstarted, files):
    cert, key = files.values()
    for given in ({"tls_cert": cert}, {"tls_cert": key, "tls_key": cert}, {"tls_cert": cert.with_name("no")}):
        with pytest.raises(StartError, match=f"TLS cannot use {given['tls_cert']}"):
            await unstarted.start(**given)
    with pytest.raises(StartError, match="needs --tls-cert"):
        await unstarted.start(tls_key=key)
