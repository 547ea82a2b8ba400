"""The HTTP servers on the two ports: aiohttp for the relay, and uvicorn for the dashboard."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from threading import Thread

import uvicorn
from aiohttp import web
from fastapi import FastAPI

from proxy import logs, upstreams
from proxy.gate import Gate
from proxy.pipeline import Pipeline
from proxy.ports import BACKLOG, Ports
from proxy.relay import Relay

SILENT_CONNECTION_S = 620.0
"""For a request's headers to come. A load balancer must hang up first, and some wait for 600 s."""
PAGE_GRACE_S = 1.0
"""At shutdown: for the dashboard's requests to finish, and again for those that were cut short to answer."""


@asynccontextmanager
async def relaying(pipeline: Pipeline, gate: Gate, ports: Ports, drain_s: float) -> AsyncIterator[None]:
    async with upstreams.Upstreams() as pool:
        server = web.Server(
            Relay(pipeline, pool, gate).handle,
            handler_cancellation=True,
            access_log=None,
            logger=logs.relay_logger(),
            auto_decompress=False,
            max_line_size=1 << 16,
            max_field_size=1 << 16,
            read_bufsize=1 << 18,
            keepalive_timeout=SILENT_CONNECTION_S,
        )
        # aiohttp waits this long twice: for handlers to end, then for them to notice that they should.
        runner = web.ServerRunner(server, shutdown_timeout=drain_s / 2)
        await runner.setup()
        await web.SockSite(runner, ports.proxy, ssl_context=ports.context, backlog=BACKLOG).start()
        try:
            yield
        finally:
            pipeline.approvals.close()
            await runner.cleanup()
            await asyncio.sleep(0)
            for call in list(pipeline.calls):
                call.end("aborted", "loop-guard shut down before the call had ended.")


@asynccontextmanager
async def showing(app: FastAPI, ports: Ports, after_the_store: AsyncExitStack) -> AsyncIterator[None]:
    """In a thread of its own, so that a page never holds up a stream.

    A slow query ends only when the store closes, so the last wait for the thread comes after that.
    """
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        http="h11",  # with httptools, uvicorn sets no limit on headers
        ws="none",
        timeout_graceful_shutdown=30,  # a last resort, which logs a traceback
    )
    if context := ports.context:
        config.ssl_context_factory = lambda *_: context
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([ports.dashboard.dup()],), name="dashboard", daemon=True)
    thread.start()
    after_the_store.push_async_callback(asyncio.to_thread, _hang_up, server, thread)
    try:
        yield
    finally:
        server.should_exit = True
        await asyncio.to_thread(thread.join, PAGE_GRACE_S)


def _hang_up(server: uvicorn.Server, thread: Thread) -> None:
    """uvicorn would wait for a stalled upload, and for an idle TLS client to say goodbye."""
    thread.join(PAGE_GRACE_S)
    for connection in list(server.server_state.connections):
        with suppress(RuntimeError):  # its loop has ended meanwhile
            connection.loop.call_soon_threadsafe(connection.transport.abort)
    thread.join()
