"""Reads a model call's body into memory, within limits on its size, its pace and what all bodies hold."""

import asyncio

from aiohttp import StreamReader, web

from proxy.pipeline import MAX_REQUEST_BYTES
from proxy.refusals import RefusedError
from proxy.wire.encoding import TooLargeError

STRETCH_BYTES = 1 << 20
STRETCH_S = 60.0
"""Each stretch of a body has this long to arrive."""
MAX_HELD_BYTES = 1 << 30
"""In all calls in flight. Bodies of less than a stretch do not count."""


class Bodies:
    def __init__(self) -> None:
        self._held_bytes = 0

    async def read(self, request: web.BaseRequest) -> bytes:
        content = request.content
        if content.is_eof() and content.total_bytes < STRETCH_BYTES:
            return content.read_nowait()
        _check_size(request.content_length or 0)
        chunks, size, counted = [], 0, 0
        later = asyncio.get_running_loop().call_later
        deadline = later(STRETCH_S, _give_up, content)
        try:
            while not content.at_eof():
                chunks.append(chunk := await content.readany())
                _check_size(size := size + len(chunk))
                if size - counted >= STRETCH_BYTES:
                    self.hold(size - counted)
                    counted = size
                    deadline.cancel()
                    deadline = later(STRETCH_S, _give_up, content)
        finally:
            deadline.cancel()
        if counted:
            self.hold(size - counted)
        return b"".join(chunks)

    def hold(self, size_bytes: int) -> None:
        """Until the request has been answered, which aiohttp does in a task of its own."""
        if self._held_bytes + size_bytes > MAX_HELD_BYTES:
            message = (
                f"Large requests in flight are at the limit of {MAX_HELD_BYTES >> 20:,} MiB. Send it again."
            )
            raise RefusedError(503, "busy", message)

        def release(_: object) -> None:
            self._held_bytes -= size_bytes

        if task := asyncio.current_task():
            self._held_bytes += size_bytes
            task.add_done_callback(release)


def _give_up(content: StreamReader) -> None:
    message = f"The body came too slowly: the limit is {STRETCH_S:g} s for each MiB."
    content.set_exception(RefusedError(408, "request_timeout", message))


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_REQUEST_BYTES:
        raise TooLargeError(f"the body is over {MAX_REQUEST_BYTES >> 20} MiB")
