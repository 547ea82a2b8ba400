"""Connections to upstreams: pooled, verified, and adding nothing to a request.

aiohttp's connector and parser do the work. Its `ClientSession` is left out: cookies, redirects, default
headers and URL rebuilding are nothing that a relay wants, and they cost a third of a bare relay's CPU.
"""

import asyncio
import os
import ssl
import urllib.request
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Protocol

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, StreamWriter
from multidict import CIMultiDictProxy
from yarl import URL

CONNECT_S = 30
IDLE_S = 30
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=CONNECT_S)
_HEADER_BYTES = 1 << 16

BROKEN = (aiohttp.ClientError, aiohttp.EofStream, HttpProcessingError, ConnectionError, TimeoutError)
"""What sending to an upstream, or reading from one, can raise."""


class CancelledUnsent(asyncio.CancelledError):
    """The call was given up before there was a connection."""


class _Handler(ResponseHandler):
    on_news: Callable[[], None] | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if data and self.on_news:
            self.on_news()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        if self.on_news:
            self.on_news()

    def expect_reply(self, has_body: bool) -> None:
        """One parser serves a connection for as long as it can."""
        if self._parser is None or self._skip_payload == has_body:
            self.set_response_params(
                skip_payload=not has_body,
                read_until_eof=True,
                auto_decompress=False,
                max_line_size=_HEADER_BYTES,
                max_field_size=_HEADER_BYTES,
            )

    def set_exception(self, *error: BaseException) -> None:
        """After a malformed chunk, aiohttp would leave the body's reader waiting for ever."""
        super().set_exception(*error)
        if self._payload and not self._payload.is_eof() and not self._payload.exception():
            self._payload.set_exception(*error)


class Source:
    """An upstream's reply. Closing it before its end hangs up, which ends the call there."""

    __slots__ = ("_connection", "content", "headers", "status")

    def __init__(
        self,
        connection: Connection,
        status: int,
        headers: CIMultiDictProxy[str],
        content: aiohttp.StreamReader,
    ) -> None:
        self._connection, self.status, self.headers, self.content = connection, status, headers, content

    async def pour(self, take: Callable[[bytes], bool]) -> None:
        """Gives `take` each chunk until it returns False or the body ends.

        It is called as the socket delivers: waking a task for each event would double a stream's CPU.
        """
        content, protocol = self.content, self._connection.protocol
        if not isinstance(content, aiohttp.StreamReader) or not isinstance(protocol, _Handler):
            while (chunk := await content.readany()) and take(chunk):
                pass
            return
        paused = asyncio.get_running_loop().create_future()

        def on_news() -> None:
            if paused.done():
                return None
            try:
                while chunk := content.read_nowait():
                    if not take(chunk):
                        return paused.set_result(None)
                if content.is_eof():
                    paused.set_result(None)
            except Exception as error:
                paused.set_exception(error)

        protocol.on_news = on_news
        try:
            on_news()
            await paused
        finally:
            protocol.on_news = None

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        transport = self._connection.transport
        if transport and transport.get_write_buffer_size():  # it answered before it had read the request
            transport.abort()
            self._connection.close()
        else:
            self._connection.release()


class Sender(Protocol):
    async def send(
        self,
        base_url: str,
        method: str,
        rest: str,
        lines: Sequence[bytes],
        body: bytes | aiohttp.StreamReader,
    ) -> Source: ...


class Upstreams:
    """The system's certificate authorities apply, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`."""

    def __init__(self) -> None:
        self._connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_S, ttl_dns_cache=60)
        self._connector._factory = partial(_Handler, loop=asyncio.get_running_loop())  # type: ignore[assignment]
        self._route = lru_cache(maxsize=256)(_route)

    async def __aenter__(self) -> "Upstreams":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connector.close()

    async def send(
        self,
        base_url: str,
        method: str,
        rest: str,
        lines: Sequence[bytes],
        body: bytes | aiohttp.StreamReader,
    ) -> Source:
        """`lines` are the headers, `Content-Length` among them unless a streamed body has no known length."""
        route, prefix = self._route(base_url)
        try:
            connection = await self._connector.connect(route, [], _TIMEOUT)
        except asyncio.CancelledError:
            raise CancelledUnsent from None
        protocol = connection.protocol
        assert isinstance(protocol, _Handler) and protocol.transport is not None
        if len(protocol):  # what it said while it lay in the pool, such as a 408, answers no request
            connection.close()
            return await self.send(base_url, method, rest, lines, body)
        try:
            protocol.expect_reply(has_body=method != "HEAD")
            target = prefix + rest if prefix or rest[:1] == "/" else "/" + rest
            start = f"{method} {target} HTTP/1.1\r\nHost: {route.headers['Host']}\r\n"
            if credentials := route.proxy and route.headers.get("Proxy-Authorization"):
                start += f"Proxy-Authorization: {credentials}\r\n"
            head = b"".join([start.encode(errors="surrogateescape"), *lines])
            if isinstance(body, bytes):
                # asyncio, from 3.12, never finishes sending an empty piece.
                protocol.transport.writelines((head, b"\r\n", body) if body else (head, b"\r\n"))
                return await _reply(connection, protocol)
            return await _reply_to_upload(connection, protocol, head, body)
        except BaseException:
            if protocol.transport:  # closing would send the rest of the request first
                protocol.transport.abort()
            connection.close()
            raise


def proxy_for(base_url: str) -> str | None:
    """By `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY`."""
    url = URL(base_url)
    direct = url.host in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(url.host or "")
    proxy = None if direct else urllib.request.getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _route(base_url: str) -> tuple[aiohttp.ClientRequest, str]:
    """What the connector needs to know, and what goes before the client's path."""
    url = URL(base_url)
    proxy = proxy_for(base_url)
    proxy_url = URL(proxy) if proxy else None
    route = aiohttp.ClientRequest("GET", url, proxy=proxy_url, loop=asyncio.get_running_loop())
    origin = str(url.origin()) if proxy and url.scheme == "http" else ""
    return route, origin + url.raw_path.rstrip("/")


async def _reply(connection: Connection, protocol: ResponseHandler) -> Source:
    while (reply := await protocol.read())[0].code < 200:
        pass
    return Source(connection, reply[0].code, reply[0].headers, reply[1])


async def _reply_to_upload(
    connection: Connection, protocol: ResponseHandler, head: bytes, body: aiohttp.StreamReader
) -> Source:
    """An upstream may refuse an upload at any point, and read no more of it."""
    uploading = asyncio.create_task(_upload(protocol, head, body))
    try:
        source = await _reply(connection, protocol)
        if source.status < 300:
            await uploading
        return source
    finally:
        if uploading.cancel():
            protocol.force_close()


async def _upload(protocol: ResponseHandler, head: bytes, body: aiohttp.StreamReader) -> None:
    writer = StreamWriter(protocol, asyncio.get_running_loop())
    sized = b"\r\ncontent-length:" in head.lower()
    try:
        await writer.write(head + (b"\r\n" if sized else b"Transfer-Encoding: chunked\r\n\r\n"))
        if not sized:
            writer.enable_chunking()
        async for chunk in body.iter_any():
            await writer.write(chunk)
        await writer.write_eof()
    except Exception:  # on either side; whoever waits for the reply learns of it
        if protocol.transport:
            protocol.transport.abort()


def never_sent(error: Exception) -> bool:
    return isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError | TimeoutError)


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
