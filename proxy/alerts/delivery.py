"""One attempt to deliver an alert. A webhook's URL is often its secret, so no message holds it."""

import asyncio
import base64
import logging
import os
from contextlib import suppress

import httpx
from msgspec import Struct

from collector.clock import now_us
from loop_guard.config.formats import FORMATS
from loop_guard.config.schema import Webhook
from proxy.alerts import formats
from proxy.alerts.alert import Alert
from proxy.retry_after import retry_after_s
from proxy.upstreams import proxy_for

TIMEOUT_S = 15
LEAST_KEY_BYTES = 16


class Failure(Struct):
    cause: str
    worth_retrying: bool = False
    retry_after_s: float | None = None


def problem_with(webhook: Webhook) -> str:
    """What the environment lacks for it, if anything."""
    try:
        _url(webhook)
        _key(webhook)
    except ValueError as error:
        return str(error)
    return ""


async def deliver(webhook: Webhook, alert: Alert, dashboard_url: str) -> Failure | None:
    if problem := problem_with(webhook):
        return Failure(problem)
    link = (webhook.dashboard_url or dashboard_url) + alert.path
    body = (formats.as_slack if webhook.format == "slack" else formats.as_json)(alert, link)
    headers = formats.signed_headers(alert, body, _key(webhook), now_us() // 1_000_000)
    try:
        reply = await _post(_url(webhook), body, headers)
    except (TimeoutError, httpx.TimeoutException):
        return Failure(f"it did not answer within {TIMEOUT_S} s", True)
    except httpx.HTTPError as error:
        return Failure(f"it could not be reached ({type(error).__name__})", True)
    except (httpx.InvalidURL, ValueError, OSError) as error:
        return Failure(f"its URL, the proxy's or the certificates cannot be used ({type(error).__name__})")
    if reply.is_success:
        return None
    passing = reply.is_server_error or reply.status_code in (408, 429)
    return Failure(f"it answered {reply.status_code}", passing, retry_after_s(reply.headers, now_us()))


async def _post(url: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
    """Follows no redirect, and reads no body."""
    logging.getLogger("httpx").setLevel(logging.WARNING)  # at INFO it logs every URL
    # Loading the certificate authorities would hold up the relay's loop.
    transport = await asyncio.to_thread(lambda: httpx.AsyncHTTPTransport(proxy=proxy_for(url)))
    async with (
        asyncio.timeout(TIMEOUT_S),
        httpx.AsyncClient(transport=transport, timeout=None) as client,
        client.stream("POST", url, content=body, headers=headers) as reply,
    ):
        return reply


def _variable(name: str) -> str:
    if value := os.environ.get(name, "").strip():
        return value
    raise ValueError(f"the environment variable {name} is not set")


def _url(webhook: Webhook) -> str:
    url = webhook.url or _variable(webhook.url_env)
    try:
        return FORMATS["http_url"](url)
    except ValueError as error:
        raise ValueError(f"{webhook.url_env} {error}") from None


def _key(webhook: Webhook) -> bytes | None:
    if not webhook.secret_env:
        return None
    secret = _variable(webhook.secret_env).removeprefix("whsec_")
    with suppress(ValueError):
        if len(key := base64.b64decode(secret, validate=True)) >= LEAST_KEY_BYTES:
            return key
    raise ValueError(
        f"{webhook.secret_env} must be base64 of {LEAST_KEY_BYTES} bytes or more, such as "
        "`openssl rand -base64 32` prints"
    )
