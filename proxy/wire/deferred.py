"""Tools marked `defer_loading` are in a request, but reach the prompt only once a search finds them."""

import re
from typing import Any

from loop_guard.calls import Item
from proxy.wire.jsontext import dump, load
from proxy.wire.values import Json, mapping, string

SEARCH_ALLOWANCE = 10
"""Definitions that a call may load by itself: two searches that find five each."""
_MOST_DEPTH = 8
_REFERENCE = re.compile(rb'"tool_name"\s*:\s*("[^"]*")')


def in_prompt(tools: Item, body: bytes, listed_keys: tuple[str, ...] = ()) -> Item:
    """Of deferred tools there stay those that `body` refers to, and the largest of the rest.

    `listed_keys` are what the model is shown of one that is in no namespace.
    """
    if b'"defer_loading"' not in bytes(tools):
        return tools
    offered = load(tools)
    found = set(_REFERENCE.findall(body))
    deferred = [
        pair for pair in _deferred(offered, listed_keys, 0) if dump(string(pair[0].get("name"))) not in found
    ]
    if len(deferred) <= SEARCH_ALLOWANCE:
        return tools
    try:
        deferred.sort(key=lambda pair: -len(dump(pair[0])))
        for tool, shown in deferred[SEARCH_ALLOWANCE:]:
            for key in tool.keys() - shown:
                del tool[key]
        return dump(offered)
    except RecursionError:
        return tools


def _deferred(tools: Any, shown: tuple[str, ...], depth: int) -> list[tuple[Json, tuple[str, ...]]]:
    if depth > _MOST_DEPTH:
        return []
    if type(tools) is list:
        return [pair for tool in tools for pair in _deferred(tool, shown, depth + 1)]
    tool = mapping(tools)
    if tool.get("type") == "tool_search_output":  # These are loaded, and keep their mark.
        return []
    if "tools" in tool:
        return _deferred(tool["tools"], () if tool.get("type") == "namespace" else shown, depth + 1)
    return [(tool, shown)] if tool.get("defer_loading") is True else []
