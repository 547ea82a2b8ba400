"""Where a Responses request defines its tools."""

from collections.abc import Iterator
from typing import Any

from proxy.wire.values import Json, mapping, mappings, short


def definitions(tools: Any) -> Iterator[tuple[str, Json]]:
    """Each with its namespace. They come in lists, in namespaces and in items of the history."""
    waiting = [("", tools)]
    while waiting:
        group, tool = waiting.pop()
        if type(tool) is list:
            waiting += [(group, one) for one in reversed(tool)]
        elif type(tool) is not dict:
            continue
        elif type(tool.get("tools")) is list:
            waiting.append((short(tool.get("name")) or group, tool["tools"]))
        elif tool.get("type") == "configuration_update":
            # What it takes away stays: one list stands for the whole history, and errs on the safe side.
            update = mapping(tool.get("tools"))
            entries = mappings(update.get("replace")) + mappings(update.get("add"))
            waiting.append((group, [entry.get("definition") for entry in entries]))
        else:
            yield group, tool
