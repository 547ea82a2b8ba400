"""The test server as an agent with a fixed base URL sees it: by its forward port, with TLS on both sides."""

import os
import re
import ssl
import sys
import tomllib
from functools import cache
from importlib.util import find_spec

import aiohttp
import pytest
import trustme
from yarl import URL

from proxy.forward.routes import User
from proxy.target import read_target
from tests.support.server import Proxy, until

INSTALLED = find_spec("mitmproxy") is not None
needs_mitmproxy = pytest.mark.skipif(
    not INSTALLED and not (os.environ.get("CI") and sys.version_info >= (3, 12)),
    reason="The forward proxy needs Python 3.12 or later and the extra `forward`.",
)


@cache
def upstream_authority():
    return trustme.CA()


def upstream_tls(folder, monkeypatch):
    """For a provider that the proxy trusts, in this process or in one that is spawned."""
    authority, context = upstream_authority(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    authority.cert_pem.write_to_path(file := folder / "upstream-ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", ssl.create_default_context(cafile=file))
    return context


class ForwardedProxy(Proxy):
    """What a test sends to the relay's URL goes to the provider's own URL, by way of the forward port."""

    def __init__(self, folder, provider, http):
        super().__init__(folder, provider, _Rerouted(self, http))
        self.direct, self.forwarded = http, 0

    async def start(self, **settings):
        await super().start(**{"forward_port": 0} | settings)
        self.forward_url, self.ca_file = self.server.forward.url, self.server.forward.ca_file

    async def spawn(self, *arguments, **environment):
        await super().spawn("--forward-port", "0", *arguments, **environment)

        def announced():
            latest = self.log.read_text().partition(f"{self.addresses.dashboard_url}/")[2]
            return re.search(r"HTTPS_PROXY=(\S+), and have it trust (.*)\n", latest)

        self.forward_url, self.ca_file = (await until(announced)).groups()

    def through(self, name="", password=""):
        """Arguments for aiohttp. The client trusts only our authority, so a tunnel would fail."""
        self.forwarded += 1
        url = URL(self.forward_url).with_user(name or None).with_password(password or None)
        return {"proxy": url, "ssl": _trusting(self.ca_file)}

    def _note(self, addresses):
        super()._note(addresses)
        if self.process:
            self._ports = (0, 0)  # a new dashboard URL marks where this start's output begins


class _Rerouted:
    def __init__(self, proxy, http):
        self._proxy, self._http = proxy, http

    def get(self, url, **arguments):
        return self.request("GET", url, **arguments)

    def post(self, url, **arguments):
        return self.request("POST", url, **arguments)

    def request(self, method, url, **arguments):
        return self._http.request(method, **self._by_proxy(url) | arguments)

    def ws_connect(self, url):
        return self._http.ws_connect(**self._by_proxy(url))

    def _by_proxy(self, url):
        proxy, relay = self._proxy, self._proxy.addresses.proxy_url
        if not str(url).startswith(f"{relay}/"):
            return {"url": url}
        target = read_target(str(url).removeprefix(relay))
        base = _upstreams(proxy.config.read_text("utf-8"))[target.upstream]["url"]
        through = proxy.through(User(target.project, target.run_id).name)
        return through | {"url": URL(base + target.rest, encoded=isinstance(url, URL))}


@cache
def _upstreams(policy):
    return tomllib.loads(policy)["upstreams"]


@cache
def _trusting(ca_file):
    return ssl.create_default_context(cafile=ca_file)
