"""Metrics for Prometheus."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response


def metrics_router(scrape: Callable[[], Awaitable[bytes]]) -> APIRouter:
    router = APIRouter(tags=["Telemetry"])

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(await scrape(), media_type="text/plain; version=0.0.4; charset=utf-8")

    return router
