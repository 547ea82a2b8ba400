"""The HTTP servers on the two ports: aiohttp for the relay, and uvicorn for the dashboard."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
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
async def showing(app: FastAPI, ports: Ports) -> AsyncIterator[None]:
    """In a thread of its own, so that a page never holds up a stream."""
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        http="h11",  # with httptools, uvicorn sets no limit on headers
        ws="none",
        timeout_graceful_shutdown=2,
    )
    if context := ports.context:
        config.ssl_context_factory = lambda *_: context
    server = uvicorn.Server(config)
    thread = Thread(target=server.run, args=([ports.dashboard.dup()],), name="dashboard", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        await asyncio.to_thread(thread.join)
