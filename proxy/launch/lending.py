"""The server's side of `run`: a base URL that a command already had becomes an upstream.

Only the dashboard's port leads here. These upstreams are kept in memory, apart from the policy.
"""

import hashlib
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import APIRouter

from dashboard.control import Refused
from dashboard.services import Using
from loop_guard.config.formats import FORMATS
from loop_guard.config.schema import Config, Upstream
from loop_guard.config.upstreams import upstream_at
from proxy.addresses import base_urls

MAX_LENT = 1000


@dataclass
class Wanted:
    name: str
    """The upstream that the client is made for."""
    url: str = ""
    """The base URL that it was set to use, if any."""


@dataclass
class Route:
    path: str
    """What follows `[/p/PROJECT][/r/RUN]` in the base URL that leads there."""


def router(lent: dict[str, Upstream]) -> APIRouter:
    routes = APIRouter(tags=["Control"])

    @routes.post("/api/upstreams")
    async def lend_upstream(using: Using, wanted: Wanted) -> Route:
        """Makes a base URL an upstream until the server stops, unless one leads there already."""
        return Route(path_to(wanted, using.policy_file.config, lent))

    return routes


def path_to(wanted: Wanted, config: Config, lent: dict[str, Upstream]) -> str:
    if not wanted.url:
        if wanted.name not in config.upstreams:
            raise Refused(f'There is no upstream "{wanted.name}".')
        return base_urls("", config)[wanted.name]
    try:
        url = FORMATS["base_url"](wanted.url)
    except ValueError as error:
        raise Refused(f"The base URL {error}.") from None
    # One that the policy knows comes with its prices.
    known = [name for name, upstream in config.upstreams.items() if f"{url}/".startswith(f"{upstream.url}/")]
    if known:
        name = max(known, key=lambda name: (len(config.upstreams[name].url), name == wanted.name))
        return f"/{name}{url.removeprefix(config.upstreams[name].url)}"
    root = url.removesuffix("/v1")
    host = re.sub(r"[^a-z0-9.]+", "-", urlsplit(root).hostname or "")
    name = f"{host}-{hashlib.sha256(root.encode(errors='replace')).hexdigest()[:8]}"
    if name not in lent and len(lent) >= MAX_LENT:
        raise Refused(f"This server has taken {MAX_LENT:,} base URLs already. Restart it.")
    lent[name] = upstream_at(root)
    return f"/{name}{url.removeprefix(root)}"
