"""Checks on text values, by the `format` that the schema gives them. Each returns the value to keep."""

from collections.abc import Callable, Mapping
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

import re2

from loop_guard.config.errors import BACKSLASH_ADVICE, nearest, quoted


def _zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        zones = sorted(available_timezones())
    cities = {zone.rpartition("/")[2]: zone for zone in zones}
    near = nearest(name.replace(" ", "_"), [*zones, *cities], cutoff=0.75)
    if near is None:
        raise ValueError('unknown time zone. Use a name such as "UTC" or "Europe/Paris"')
    raise ValueError(f"unknown time zone. Did you mean {quoted(near if near in zones else cities[near])}?")


def _regex(pattern: str) -> str:
    """RE2, whose time is linear in the text: these patterns run on what a model wrote."""
    if "\b" in pattern:  # Valid TOML and valid RE2, but the rule would never match.
        raise ValueError(f"in double quotes, \\b is a backspace. {BACKSLASH_ADVICE}")
    quiet = re2.Options()
    quiet.log_errors = False
    try:
        re2.compile(pattern, quiet)
    except re2.error as error:
        cause = quoted(error.args[0].decode(errors="replace"))
        raise ValueError(
            f"not a regular expression in RE2 syntax, which has no look-around or back-references: {cause}"
        ) from None
    return pattern


def _host(name: str) -> str:
    if "/" in name or "*" in name:
        raise ValueError('must be a host name, such as "guard.example.com", with no scheme, path or glob')
    return name


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url or not url.isprintable():
        raise ValueError("must be a URL of the form http://HOST[:PORT][/PATH], or https://")
    return url


def _base_url(url: str) -> str:
    if "@" in urlsplit(_http_url(url)).netloc or "?" in url or "#" in url:
        raise ValueError("must have no user name, password or query. The client sends those itself")
    return url.rstrip("/")


FORMATS: Mapping[str, Callable[[str], str]] = {
    "zone": _zone,
    "regex": _regex,
    "host": _host,
    "http_url": _http_url,
    "base_url": _base_url,
}
