"""A scripted provider on loopback that speaks all four formats."""

import inspect
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web

from tests.support.replies import WORDINGS, Turn

_ENDINGS = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    "Content": "gemini",
}


@dataclass
class Seen:
    """A request as the provider got it."""

    request: web.BaseRequest
    body: bytes
    api: str | None

    @cached_property
    def json(self):
        return json.loads(self.body)

    @property
    def streamed(self):
        return ":stream" in self.request.path or bool(self.json.get("stream"))

    def events(self, turn):
        return WORDINGS[self.api](turn, self.json)[1]

    async def open_stream(self, **headers):
        reply = web.StreamResponse(headers={"content-type": "text/event-stream", **headers})
        await reply.prepare(self.request)
        return reply


class Provider:
    """`script(seen)`, plain or async, gives a `Turn`, or a response of its own."""

    def __init__(self):
        self.script = lambda seen: Turn("Hello.")
        self.seen = []
        self.url = ""

    def play(self, *turns):
        """These in order, and then the last one again and again."""
        left = list(turns)
        self.script = lambda seen: left.pop(0) if len(left) > 1 else left[0]

    async def handle(self, request):
        api = next((api for ending, api in _ENDINGS.items() if request.path.endswith(ending)), None)
        seen = Seen(request, await request.read(), api)
        self.seen.append(seen)
        turn = self.script(seen)
        turn = await turn if inspect.isawaitable(turn) else turn
        if not isinstance(turn, Turn):
            return turn
        if api is None:
            return web.json_response({"ok": True})
        if not seen.streamed:
            return web.json_response(WORDINGS[api](turn, seen.json)[0])
        reply = await seen.open_stream()
        for event in seen.events(turn):
            await reply.write(event)
        return reply


@asynccontextmanager
async def scripted_provider(ssl_context=None):
    provider = Provider()
    app = web.Application(client_max_size=1 << 28)
    app.router.add_route("*", "/{path:.*}", provider.handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=ssl_context).start()
    provider.url = f"http{'s' if ssl_context else ''}://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield provider
    finally:
        await runner.cleanup()
