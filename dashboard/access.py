"""Who gets in: the Host and Origin checks, the token and its cookie, and the headers on every reply."""

import hmac
from ipaddress import ip_address
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dashboard.api import traces
from dashboard.problems import problem
from loop_guard.config.file import PolicyFile

COOKIE_SECONDS = 30 * 24 * 3600
_READS = ("GET", "HEAD")
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


class Access:
    def __init__(
        self, app: ASGIApp, token: str, read_token: str, traces_token: str, policy_file: PolicyFile
    ) -> None:
        self._app = app
        self._for_traces = [(traces_token, True)] if traces_token else []
        self._tokens = [(secret, writes) for secret, writes in ((token, True), (read_token, False)) if secret]
        self._cookies = [(_cookie_value(secret), writes) for secret, writes in self._tokens]
        self._policy_file = policy_file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
                headers["cache-control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        await (self._answer(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        path, host = request.scope["path"], request.headers.get("host", "").lower()
        if path == "/healthz" or path.startswith("/static/"):
            return None
        allowed = {name.lower() for name in self._policy_file.config.dashboard.allowed_hosts}
        if not _is_our_host(host, allowed):
            fix = "To allow it, add it to `allowed_hosts` under `[dashboard]` in the policy file."
            return problem(request, 421, f"The dashboard does not answer to the name {host}. {fix}")
        origin = request.headers.get("origin")
        if origin is not None and origin.lower().partition("://")[2] not in {host, *allowed}:
            return problem(request, 403, f"Requests from pages of {origin} are refused.")
        if (given := request.query_params.get("token")) and request.method in _READS:
            for token in (given.strip(), given.replace(" ", "+")):  # a pasted `+` reads as a space
                if _may_write(token, self._tokens) is not None:
                    return _sign_in(request, token)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        tokens = self._tokens + self._for_traces if path == traces.PATH else self._tokens
        may_write = _may_write(bearer.strip(), tokens) if scheme.lower() == "bearer" else None
        if may_write is None:
            may_write = _may_write(request.cookies.get(_cookie_name(request), ""), self._cookies)
        if may_write is None:
            return problem(request, 401, "Send the dashboard's token as `Authorization: Bearer TOKEN`.")
        if not may_write and request.method not in _READS:
            return problem(request, 403, "This token can only read.")
        request.state.may_write = may_write
        return None


def _is_our_host(host: str, allowed: set[str]) -> bool:
    """A page on another site can point a name of its own at us, but never an address."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool({name, host} & allowed) or bool(ip_address(name))
    except ValueError:
        return False


def _may_write(given: str, secrets: list[tuple[str, bool]]) -> bool | None:
    """None when `given` is none of the secrets."""
    return next((writes for s, writes in secrets if hmac.compare_digest(given.encode(), s.encode())), None)


def _cookie_name(request: Request) -> str:
    # Browsers share cookies between the ports of a host, so two dashboards need two names.
    return f"loop_guard_{(request.scope.get('server') or ('', 0))[1]}"


def _cookie_value(token: str) -> str:
    # For the same reason other local servers get to see the cookie, so it is not the token itself.
    return hmac.new(token.encode(), b"dashboard cookie", "sha256").hexdigest()


def _sign_in(request: Request, token: str) -> Response:
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    path = "/" + quote(request.scope["path"].lstrip("/"))  # two slashes would name another host
    response = RedirectResponse(f"{path}?{query}" if query else path, 303)
    # Lax, not Strict: a link in an alert must open signed in, and no GET changes anything.
    response.set_cookie(
        _cookie_name(request),
        _cookie_value(token),
        max_age=COOKIE_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.scope["scheme"] == "https",
    )
    return response
