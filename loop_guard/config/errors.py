"""What is wrong with a policy, and how keys and values are written in messages."""

import json
import re
from collections.abc import Iterable
from difflib import get_close_matches

KeyPath = tuple[str | int, ...]

SECRET_KEY = re.compile(r"^(?!max_)(.*_)?(keys?|tokens?|secrets?|passwords?|urls?|endpoints?|webhooks?)$")
"""Text under a key with such a name, or in a table named `headers`, is in no message."""

BACKSLASH_ADVICE = "Text with a backslash goes in single quotes"

_ORIGIN = re.compile(r"([a-z]+://)(?:[^/?#]*@)?([\w.-]+(?::\d{1,5})?)([/?#][^@]*)?")
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_LONGEST_VALUE = 80


class ConfigError(Exception):
    """A policy that cannot be used. `str()` gives one line with the place, the key and the problem."""

    def __init__(self, problem: str, path: KeyPath = (), value: object = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path
        self.value = None if value is None or isinstance(value, dict) else show_value(path, value)
        self.source = ""
        self.line: int | None = None

    @property
    def key(self) -> str:
        """The key within its project or table, as `PolicyFile.set` takes it: a form's field."""
        inner = self.path[2:] if self.path[:1] == ("projects",) else self.path[1:]
        return ".".join(part for part in inner if isinstance(part, str))

    def __str__(self) -> str:
        place = f"{self.source}, line {self.line}" if self.line else self.source
        subject = show_path(self.path) + (f" = {self.value}" if self.value else "")
        return ": ".join(part for part in (place, subject, self.problem) if part)


class ConflictError(ConfigError):
    """The file was edited after the version that a change was based on."""


def quoted(text: str) -> str:
    """As a TOML string, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else _escape(c) for c in json.dumps(text, ensure_ascii=False))


def _escape(char: str) -> str:
    return f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08x}"


def show_path(path: KeyPath) -> str:
    parts = (
        f"[{part}]" if isinstance(part, int) else "." + (part if _BARE_KEY.fullmatch(part) else quoted(part))
        for part in path
    )
    return "".join(parts).removeprefix(".")


def show_value(path: KeyPath, value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, list | tuple):
        return f"[{', '.join(show_value(path, item) for item in value)}]"
    if isinstance(value, dict):
        return "{...}"
    if isinstance(value, float):
        return f"{value:.15g}"
    if not isinstance(value, str):
        return str(value).lower()
    key = next((part for part in reversed(path) if isinstance(part, str)), "")
    if "headers" in path or SECRET_KEY.search(key):
        url = _ORIGIN.fullmatch(value)
        return quoted(url[1] + url[2] + ("/..." if url[3] else "")) if url else "(hidden)"
    return quoted(value if len(value) <= _LONGEST_VALUE else value[:_LONGEST_VALUE] + "...")


def nearest(given: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(given.casefold()[:_LONGEST_VALUE], by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None
