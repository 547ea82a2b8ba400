"""What every page shows around its content, and how a page learns that it is still current."""

from asyncio import to_thread
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Annotated
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from fastapi import Depends, Request, Response

from collector.clock import now_us
from collector.queries.runs import change_mark
from dashboard import live
from dashboard.rendering import render
from dashboard.services import Using

_REDRAW_US = 20_000_000
"""Even with nothing new, "2 min ago" grows old."""


class Unchanged(Exception):
    """The browser has this version of the page already."""


async def no_content(request: Request, error: Exception) -> Response:
    return Response(status_code=204)


@dataclass(kw_only=True)
class Frame:
    path: str
    query: dict[str, str]
    version: str
    status: live.Status
    held: list[live.HeldReply]
    zone: ZoneInfo
    may_write: bool

    def link(self, path: str = "", **changes: object) -> str:
        """This page's URL with some parameters changed. An empty one is dropped."""
        query = urlencode({name: value for name, value in (self.query | changes).items() if value})
        return (path or self.path) + (f"?{query}" if query else "")

    def halt_over(self, project: str) -> live.WideStop | None:
        return next((halt for halt in self.status.halts if halt.project in ("", project)), None)

    def page(self, template: str, status: int = 200, /, **context: object) -> Response:
        return render(template, status, frame=self, **context)


async def _frame(request: Request, using: Using) -> Frame:
    status, held = await live.status(using), await live.held_replies(using)
    mark = await to_thread(change_mark, using.store, request.path_params.get("trace_id", ""))
    facts = mark, replace(status, store_bytes=0), [reply.id for reply in held], using.policy_file.version
    version = sha256(ascii((facts, now_us() // _REDRAW_US)).encode()).hexdigest()[:16]
    if request.headers.get("x-page-version") == version:
        raise Unchanged
    return Frame(
        path=quote(request.scope["path"]),
        query=dict(request.query_params),
        version=version,
        status=status,
        held=held,
        zone=ZoneInfo(using.policy_file.config.defaults.timezone),
        may_write=request.state.may_write,
    )


Framed = Annotated[Frame, Depends(_frame)]
