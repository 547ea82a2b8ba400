"""What an agent may do with a provider's key that it does not hold. What is not listed is not allowed.

A wire format is told by a path's ending, which anything can be put before. Here the whole path counts.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from loop_guard.config.schema import Upstream
from proxy.wire.base import Endpoint

_NAME = r"[\w.:@-]+"
_ROOT = rf"(?:/(?:v\d\w*|api|beta|openai|anthropic|(?:deployments|projects|locations|publishers)/{_NAME}))*"
_COUNT = rf"messages/count_tokens|responses/input_tokens|(?:de)?tokenize|(?:models|endpoints)/{_NAME}"
_METERED = re.compile(rf"{_ROOT}/(?:(?:chat|responses|models|tunedModels|endpoints)/)?{_NAME}", re.ASCII)
_TOKEN_COUNT = re.compile(rf"{_ROOT}/(?:{_COUNT})", re.ASCII)
_LOOK_UP = re.compile(rf"{_ROOT}/(?:models(?:/{_NAME})?|hello)", re.ASCII)
_ONE_REPLY = re.compile(rf"{_ROOT}/responses/({_NAME})(?:/cancel)?", re.ASCII)
_PLAIN_PATH = re.compile(rf"(?:/{_NAME})+", re.ASCII)

_HEADERS = (
    *("accept", "content-type", "content-length", "content-encoding", "user-agent", "idempotency-key"),
    *("traceparent", "tracestate", "x-request-id", "x-client-request-id", "http-referer", "x-title"),
    *("anthropic-version", "anthropic-beta", "openai-beta", "x-stainless-*", "x-goog-api-client"),
    # Coding agents name their session, by which a provider finds its cache.
    *("x-app", "x-claude-code-*", "originator", "session[-_]id", "conversation[-_]id", "x-codex-*"),
)
_PARAMETERS = (
    *("alt", "$alt", "beta", "api-version", "client_version", "stream", "starting_after", "include*"),
    *("limit", "after_id", "before_id", "pagesize", "pagetoken"),
)

Right = Literal["metered", "look-up", "granted", ""]


@lru_cache(maxsize=512)
def right_to(method: str, path: str, endpoint: Endpoint, upstream: Upstream) -> Right:
    path = path.removesuffix("/")
    if not _PLAIN_PATH.fullmatch(path):
        return ""
    granted = _among(f"{method} {path}", upstream.key_allow_paths)
    if endpoint.use == "model" and (granted or _METERED.fullmatch(path)):
        return "metered"
    if granted:
        return "granted"
    harmless = _TOKEN_COUNT if method == "POST" else _LOOK_UP if method in ("GET", "HEAD") else None
    return "look-up" if endpoint.use == "free" and harmless and harmless.fullmatch(path) else ""


def reply_named(path: str, endpoint: Endpoint) -> str:
    """The id of the reply that the path fetches or cancels, if it does."""
    found = _ONE_REPLY.fullmatch(path)
    return found[1] if found and endpoint.use == "retrieve" else ""


@lru_cache(maxsize=512)
def passes_header(name: bytes, more: tuple[str, ...]) -> bool:
    """Others can choose who is billed (`OpenAI-Organization`) or what is done (`X-HTTP-Method-Override`)."""
    return _among(name.decode("latin-1"), _HEADERS + more)


def passes_parameter(name: str, more: tuple[str, ...]) -> bool:
    return _among(name, _PARAMETERS + more)


def _among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
