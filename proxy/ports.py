"""A server's listening sockets, their TLS, and the URLs that lead to them."""

import logging
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from proxy import tls
from proxy.addresses import Addresses
from proxy.forward.routes import address_of, canonical
from proxy.gate import is_exposed
from proxy.settings import Settings, StartError

log = logging.getLogger("loop_guard")

BACKLOG = 2048


@dataclass(frozen=True, kw_only=True)
class Ports:
    proxy: socket.socket
    dashboard: socket.socket
    forward: socket.socket | None
    context: ssl.SSLContext | None
    addresses: Addresses


@contextmanager
def open_ports(settings: Settings) -> Iterator[Ports]:
    """Raises `StartError`."""
    host, forward = settings.host, None
    with ExitStack() as stack:
        proxy = stack.enter_context(_listening(host, settings.port, "--port"))
        dashboard = stack.enter_context(_listening(host, settings.dashboard_port, "--dashboard-port"))
        if settings.forward_port is not None:
            forward = stack.enter_context(_listening(host, settings.forward_port, "--forward-port"))
            _ignore_proxy_variables_for(forward)
        context, certificate = load_tls(settings)
        urls = url_of(proxy, context), url_of(dashboard, context)
        addresses = Addresses(*urls, os.getpid(), str(settings.config), certificate)
        yield Ports(proxy=proxy, dashboard=dashboard, forward=forward, context=context, addresses=addresses)


def load_tls(settings: Settings) -> tuple[ssl.SSLContext | None, str]:
    if settings.tls_key and not settings.tls_cert:
        raise StartError("--tls-key needs --tls-cert beside it.")
    try:
        return tls.load(settings.tls_cert, settings.tls_key) if settings.tls_cert else (None, "")
    except OSError as error:
        files = " and ".join(str(path) for path in (settings.tls_cert, settings.tls_key) if path)
        needed = "It needs a PEM certificate and its private key, with no password."
        raise StartError(f"TLS cannot use {files}: {error.strerror}. {needed}") from None


@contextmanager
def _listening(host: str, port: int, option: str) -> Iterator[socket.socket]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such host"
        raise StartError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another with --host or {option}."
        ) from None
    with listener:
        yield listener


def url_of(listener: socket.socket, context: ssl.SSLContext | None) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    scheme = "https" if context else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _ignore_proxy_variables_for(listener: socket.socket) -> None:
    """The shell that starts the server may have them set for its agents. Our own calls would come back."""
    host, port = listener.getsockname()[:2]
    hosts = {host, "localhost", socket.gethostname()} if is_exposed(listener) else {host}
    ours = {canonical(name, port) for name in hosts}
    for name, url in list(os.environ.items()):
        with suppress(ValueError):
            is_proxy = name.lower() in ("http_proxy", "https_proxy", "all_proxy")
            if is_proxy and address_of(url if "://" in url else f"http://{url}") in ours:
                log.info("%s names this server's own forward port, so the server does not use it.", name)
                del os.environ[name]
