"""Limits on what a request holds. Its size alone does not bound the work: each tiny entry has a price."""

from loop_guard.calls import Request
from proxy.wire.base import Wire
from proxy.wire.density import MAX_VALUES, has_too_many_values
from proxy.wire.encoding import TooLargeError
from proxy.wire.prefixes import Prefixes

MAX_ENTRIES = 100_000
MAX_TOOLS_BYTES = 16 << 20
MAX_MODEL_CHARS = 2048


def read_within_limits(wire: Wire, body: bytes, path: str, prefixes: Prefixes) -> Request:
    """Raises `TooLargeError` or `UnreadableError`."""
    if has_too_many_values(body):
        raise TooLargeError(f"the body has over {MAX_VALUES:,} JSON values")
    request = prefixes.read_request(wire, body, path)
    if len(request.items) > MAX_ENTRIES:
        raise TooLargeError(f"the history has over {MAX_ENTRIES:,} entries")
    if len(request.tools) > MAX_TOOLS_BYTES:
        raise TooLargeError(f"the list of tools is over {MAX_TOOLS_BYTES >> 20} MiB")
    if len(request.model) + len(request.service_tier) > MAX_MODEL_CHARS:
        raise TooLargeError(f"the model's name and service tier are over {MAX_MODEL_CHARS:,} characters")
    return request
