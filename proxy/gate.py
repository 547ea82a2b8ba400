"""Who may call the proxy's port: which web pages, under which names, and with which project key."""

import re
import socket
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import parse_qsl, unquote, urlsplit

from aiohttp import web
from msgspec import Struct

from collector.keys import ProjectKey
from loop_guard.config.schema import Config
from proxy.keys.ring import MARK, SHAPE, Keyring
from proxy.refusals import RefusedError
from proxy.target import KEY_HEADERS, KEY_PARAMETERS

KEY_HEADER = "x-loop-guard-key"
"""For an agent that brings its own provider key."""
PREFLIGHT_S = 600
_DASHBOARD_COOKIE = re.compile(r"loop_guard_\d+=[^;]*;? *")


class Ticket(Struct, gc=False):
    key: ProjectKey
    secret: str
    stands_in: bool
    """It came in place of an API key, so the provider's is ours to add."""


class Gate:
    def __init__(self, ring: Keyring, config: Callable[[], Config], exposed: bool) -> None:
        self._ring, self._config, self._exposed = ring, config, exposed

    @property
    def requires_key(self) -> bool:
        chosen = self._config().proxy.require_key
        return self._exposed if chosen is None else chosen

    def admit(self, headers: Mapping[str, str], query: str) -> Ticket | None:
        """None for a call with no project key. Raises `RefusedError`."""
        # One scan sees every header, repeated ones too, and costs less than looking up five.
        marked = MARK in "".join(headers.values()) or (query and MARK in unquote(query))
        if (marked or KEY_HEADER in headers) and (ticket := self._ticket(headers, query)):
            return ticket
        if self.requires_key:
            message = (
                "This server needs a project key, from `loop-guard keys create PROJECT`. Use it as the "
                f"API key, or send it as {KEY_HEADER} beside an API key of your own."
            )
            raise RefusedError(401, "key_needed", message)
        if not self._exposed and not _is_loopback(host := headers.get("host", "localhost")):
            self._check_name(host)
        return None

    def admit_page(self, request: web.BaseRequest) -> web.BaseRequest:
        """For a request that `is_from_a_page`. Gives it back without the dashboard's cookie."""
        origin = request.headers.get("origin", "").lower()
        allowed = self._config().proxy.allowed_origins
        if not origin or not any(fnmatchcase(origin, pattern.lower().rstrip("/")) for pattern in allowed):
            message = (
                "Requests from web pages are refused. To allow a page, add its origin "
                f"({origin[:200] or 'not sent'}) to allowed_origins under [proxy] in the policy file."
            )
            raise RefusedError(403, "web_page", message)
        if not _DASHBOARD_COOKIE.search(cookies := request.headers.get("cookie", "")):
            return request
        headers = request.headers.copy()  # browsers send a host's cookies to all of its ports
        headers["cookie"] = _DASHBOARD_COOKIE.sub("", cookies)
        return request.clone(headers=headers)

    def _ticket(self, headers: Mapping[str, str], query: str) -> Ticket | None:
        standing_in = {v for n, v in parse_qsl(query) if n in KEY_PARAMETERS and v.startswith(MARK)}
        shown = set(SHAPE.findall(unquote(query)))
        for name, value in headers.items():
            if (name := name.lower()) == KEY_HEADER:
                shown.add(value.strip())
            elif MARK in value:
                shown.update(SHAPE.findall(value))
                if name in KEY_HEADERS:
                    words = (word.strip("\"'") for word in value.replace(",", " ").split())
                    standing_in.update(word for word in words if word.startswith(MARK))
        shown |= standing_in
        if len(shown) > 1:
            raise RefusedError(401, "two_keys", "The request holds more than one project key. Send one.")
        return next((Ticket(self._ring.check(secret), secret, bool(standing_in)) for secret in shown), None)

    def _check_name(self, host: str) -> None:
        """A page can point a name of its own at loopback, and its requests then carry no `Origin`."""
        if not {host.lower(), _host_name(host)} & set(map(str.lower, self._config().proxy.allowed_hosts)):
            message = (
                f"The proxy does not answer to the name {host[:200]}. Use 127.0.0.1 or localhost, or add "
                "the name to allowed_hosts under [proxy] in the policy file."
            )
            raise RefusedError(403, "unknown_host", message)


def is_exposed(listener: socket.socket) -> bool:
    """By where we listen, not by who calls: behind a reverse proxy, everybody calls from loopback."""
    return not ip_address(listener.getsockname()[0]).is_loopback


def is_from_a_page(headers: Mapping[str, str]) -> bool:
    """Not by `Sec-Fetch-Mode`, which Node's `fetch` sends too."""
    return "origin" in headers or "sec-fetch-site" in headers


def preflight(request: web.BaseRequest) -> web.Response | None:
    """Our own answer to a browser's question, which comes with no key."""
    method = request.headers.get("access-control-request-method")
    if request.method != "OPTIONS" or not method:
        return None
    allowed = {
        "access-control-allow-methods": method,
        "access-control-allow-headers": request.headers.get("access-control-request-headers", ""),
        "access-control-allow-private-network": "true",
        "access-control-max-age": str(PREFLIGHT_S),
    }
    return web.Response(status=204, headers=allowed)


def open_to_page(request: web.BaseRequest, reply: web.StreamResponse) -> None:
    """Lets an admitted page read the reply, whatever the upstream says of origins."""
    if (origin := request.headers.get("origin")) and not reply.prepared:
        reply.headers.popall("access-control-allow-credentials", None)
        reply.headers.update({"access-control-allow-origin": origin, "access-control-expose-headers": "*"})
        reply.headers.add("vary", "origin")


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


@lru_cache(maxsize=16)
def _is_loopback(host: str) -> bool:
    name = _host_name(host)
    try:
        return name == "localhost" or ip_address(name).is_loopback
    except ValueError:
        return False
