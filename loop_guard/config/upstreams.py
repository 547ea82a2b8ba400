"""The built-in upstreams, and what a name or a URL tells about one that the user adds."""

import re
import tomllib
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from loop_guard.config.errors import ConfigError
from loop_guard.config.schema import Upstream

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_PATH_MARKS = ("p", "r")
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("upstreams.toml").read_text("utf-8"))


def built_in() -> dict[str, Upstream]:
    return {name: Upstream(**keys) for name, keys in _data()["built_in"].items()}


def upstream_at(url: str) -> Upstream:
    """With the provider, limit field and freeness of the vendor that is known to live at this URL."""
    host = urlsplit(url).netloc.lower().removesuffix(":443")
    for known in built_in().values():
        if urlsplit(known.url).netloc == host:
            return replace(known, url=url)
    keys: dict[str, Any] = next((k for glob, k in _data()["hosts"].items() if fnmatchcase(host, glob)), {})
    return Upstream(url=url, **keys)


def key_header(upstream: Upstream, path: str) -> str:
    """Where the provider wants its key, in lower case."""
    places = _data()["key_headers"].get(upstream.provider, {})
    wanted = next((header for glob, header in places.items() if fnmatchcase(upstream.url + path, glob)), "")
    return upstream.key_header.lower() or wanted or "authorization"


def complete(name: str, given: Upstream, written: Mapping[str, object]) -> Upstream:
    """Fills in the keys that the file leaves out: from a known URL, or else from a built-in's name."""
    if not _NAME.fullmatch(name) or name in _PATH_MARKS:
        problem = 'the name is part of a URL: use letters, digits, ".", "_" and "-", and not "p" or "r" alone'
        raise ConfigError(problem, ("upstreams", name))
    base = upstream_at(given.url)
    if (named := built_in().get(name)) and not base.provider:
        local = urlsplit(given.url).hostname in _LOOPBACK
        base = replace(named, free=named.free and local)
    if "provider" in written:
        base = replace(base, free=False)
    return replace(base, **{key: getattr(given, key) for key in {"url", *written}})
