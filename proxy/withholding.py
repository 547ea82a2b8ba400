"""In a project with tool rules, a reply reaches the client only when it is whole and has been checked."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import aiohttp
from aiohttp import web

from loop_guard.calls import Request
from loop_guard.guards.verdict import Verdict
from proxy.approvals import Approvals, Held
from proxy.call import Call
from proxy.exchange import Exchange, response, stream_headers
from proxy.refusals import Answer, stop_message
from proxy.wire.base import Wire

HEARTBEAT_S = 10.0


class Withholding:
    def __init__(self, exchange: Exchange, approvals: Approvals, wire: Wire, stop_status: int) -> None:
        self._exchange, self._approvals = exchange, approvals
        self._wire, self._stop_status = wire, stop_status
        self._named_the_reply = False
        self._silent_until = asyncio.get_running_loop().time() + approvals.silence_s

    async def collect(self, source: aiohttp.ClientResponse, call: Call) -> Answer:
        call.open_stream(source.status, source.headers.get("content-encoding", ""))
        answer = Answer(source.status, b"", list(stream_headers(source, call).items()))
        async with self._kept_alive(call.arrival.request, [*answer.headers, *call.headers()], call.reply_id):
            chunks = [call.feed(chunk) async for chunk in source.content.iter_any()]
        answer.body = b"".join([*chunks, call.close_stream()])
        answer.headers += call.headers()
        return answer

    async def check(self, call: Call, answer: Answer) -> web.StreamResponse:
        reply = call.settled.reply if call.settled else None
        if reply is None or not (reply.finish or reply.error or reply.usage):
            what = "a background job" if call.pending else "a reply that cannot be read"
            message = f"loop-guard withheld {what}, because the project's tool rules cannot be checked on it."
            return self._exchange.refuse(self._stop_status, "tools", message, call.headers())
        outcome = self._approvals.check(call.arrival, reply, answer)
        if isinstance(outcome, Held):
            return await self.wait_for(outcome)
        return await self._deliver(answer, outcome, call.arrival.run.trace_id)

    async def wait_for(self, held: Held) -> web.StreamResponse:
        held.clients += 1
        try:
            async with self._kept_alive(held.arrival.request, held.answer.headers, lambda: held.reply_id):
                await held.decided.wait()
        finally:
            held.clients -= 1
        return await self._deliver(held.answer, self._approvals.outcome(held), held.shown.trace_id)

    async def _deliver(self, answer: Answer, verdict: Verdict | None, trace_id: str) -> web.StreamResponse:
        exchange = self._exchange
        if verdict:
            ours = [header for header in answer.headers if header[0].startswith("x-loop-guard-")]
            if verdict.action == "wait":
                return exchange.refuse(503, "shutting_down", f"{verdict.message} Send the call again.", ours)
            return exchange.refuse(self._stop_status, verdict.rule, stop_message(verdict, trace_id), ours)
        if exchange.reply is None:
            return response(answer)
        await exchange.reply.write_eof(answer.body)
        return exchange.reply

    @asynccontextmanager
    async def _kept_alive(
        self, request: Request, headers: list[tuple[str, str]], reply_id: Callable[[], str]
    ) -> AsyncIterator[None]:
        """Silence comes first, since a heartbeat commits us to status 200. Only events can carry one."""
        events = any(name.lower() == "content-type" and "event-stream" in value for name, value in headers)
        beating = asyncio.create_task(self._beat(request, headers, reply_id)) if events else None
        try:
            yield
        finally:
            if beating:
                beating.cancel()

    async def _beat(
        self, request: Request, headers: list[tuple[str, str]], reply_id: Callable[[], str]
    ) -> None:
        await asyncio.sleep(self._silent_until - asyncio.get_running_loop().time())
        with suppress(ConnectionError):
            while True:
                reply = self._exchange.reply or await self._exchange.begin(200, dict(headers))
                first, known_id = not self._named_the_reply, reply_id()
                self._named_the_reply = bool(known_id)
                await reply.write(self._wire.heartbeat(request, first, known_id))
                await asyncio.sleep(min(HEARTBEAT_S, self._approvals.silence_s))
