"""Connections to upstreams: pooled, verified, and adding nothing to a request."""

import os
import ssl
import urllib.request
from functools import lru_cache

import aiohttp
from yarl import URL

CONNECT_S = 30
IDLE_S = 30


def open_session() -> aiohttp.ClientSession:
    """The system's certificate authorities apply, and those in `SSL_CERT_FILE` or `SSL_CERT_DIR`."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_S, ttl_dns_cache=60),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        max_line_size=1 << 16,
        max_field_size=1 << 16,
    )


@lru_cache(maxsize=256)
def proxy_for(base_url: str) -> str | None:
    """By `HTTPS_PROXY` and `NO_PROXY`. aiohttp's own look-up costs a thread hop a call and reads `.netrc`."""
    url = URL(base_url)
    if url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get(url.scheme)


def never_sent(error: Exception) -> bool:
    return isinstance(
        error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
    )


def cause(error: Exception) -> str:
    """Never the exception's own text where that holds the URL, whose query can hold a key."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        problem = error.certificate_error
        return f"its certificate was not accepted ({getattr(problem, 'verify_message', problem)})"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name was not found"
    if isinstance(error, aiohttp.ClientProxyConnectionError | aiohttp.ClientHttpProxyError):
        return "the proxy in HTTPS_PROXY or HTTP_PROXY did not connect us"
    if isinstance(error, aiohttp.ClientConnectorError) and isinstance(error.os_error, ssl.SSLError):
        return f"TLS failed ({error.os_error.reason})"
    if isinstance(error, TimeoutError):
        return f"it did not accept a connection within {CONNECT_S} s"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, aiohttp.ServerDisconnectedError | aiohttp.ClientPayloadError):
        return "it closed the connection before the reply was complete"
    return f"its reply could not be read ({type(error).__name__})"
