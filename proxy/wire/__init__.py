"""Wire formats: each provider's API, read into the neutral terms of `loop_guard.calls`.

`base` is what the pipeline asks of a format, and `endpoint` picks the format for a call. A format is a
module or a folder with a subclass of `format.Format` and its `ROUTES`, named once in `_FORMATS` below.
`framing` and `stream` cut streams into events and know no format. Nothing here translates between APIs.
"""

import posixpath
import re
from functools import lru_cache

from proxy.wire import anthropic, chat, embeddings, gemini, responses
from proxy.wire.base import Endpoint, Wire

_FORMATS = (chat, responses, anthropic, gemini, embeddings)

_ROUTES: tuple[tuple[str, re.Pattern[str], Endpoint], ...] = tuple(
    (method, re.compile(rf"(?:{ending})\Z"), meaning)
    for module in _FORMATS
    for method, ending, meaning in module.ROUTES
)
_FREE_METHODS = ("GET", "HEAD", "DELETE", "OPTIONS")
_ERROR_SHAPES: dict[str, Wire] = {"anthropic": anthropic.WIRE, "google": gemini.WIRE, "gemini": gemini.WIRE}
_FREE_AT_OPENAI = ("/conversations", "/moderations")
"""Mistral has the same paths, and bills them."""
_PATH_END = re.compile(r"[?#;\\\x00-\x20]")


@lru_cache(maxsize=512)
def endpoint(method: str, path: str, provider: str) -> Endpoint:
    """`path` is percent-decoded and has no query. `provider` is the name of the upstream's price list."""
    method, path = method.upper(), path.lower()
    # A server may stop reading at any of these, so what follows them must not make a call look free.
    head, *tail = _PATH_END.split(path, maxsplit=1)
    found = _match(method, path, provider)
    if tail and found.use != "model" and method not in _FREE_METHODS:
        found = _match(method, head, provider)
        return found if found.use == "model" else Endpoint(found.wire, "unmetered")
    return found


def _match(method: str, path: str, provider: str) -> Endpoint:
    path = posixpath.normpath("/" + path)
    for route_method, ending, meaning in _ROUTES:
        if route_method == method and ending.search(path):
            return meaning
    is_free = method in _FREE_METHODS or (provider in ("openai", "azure") and path.endswith(_FREE_AT_OPENAI))
    return Endpoint(_ERROR_SHAPES.get(provider, chat.WIRE), "free" if is_free else "unmetered")
