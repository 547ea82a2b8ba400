"""The dashboard as an ASGI application."""

from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

from fastapi import APIRouter, FastAPI
from fastapi.staticfiles import StaticFiles

from collector.store import Store
from dashboard import problems
from dashboard.access import Access
from dashboard.api import control as control_api
from dashboard.api import imports as imports_api
from dashboard.api import policies as policies_api
from dashboard.api import reports as reports_api
from dashboard.api import runs as runs_api
from dashboard.api import store as store_api
from dashboard.control import Control
from dashboard.pages import actions, frame, policies, reports, run
from dashboard.services import Services
from loop_guard.config.file import PolicyFile

ROUTERS = (
    runs_api.router,
    control_api.router,
    reports_api.router,
    policies_api.router,
    store_api.router,
    imports_api.router,
    reports.router,
    run.router,
    policies.router,
    actions.router,
)
"""Every route here is behind the token. A route gets the store and the rest through `services.Using`."""


def create_app(
    store: Store,
    policy_file: PolicyFile,
    control: Control,
    token: str,
    *,
    read_token: str = "",
    traces_token: str = "",
    extra_routers: Iterable[APIRouter] = (),
    warnings: Callable[[], list[str]] = list,
) -> FastAPI:
    """`read_token` can only GET, and `traces_token` can only send spans."""
    app = FastAPI(
        title="loop-guard",
        version=version("loop-guard"),
        openapi_url="/api/openapi.json",
        docs_url=None,  # both of FastAPI's viewers load from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.services = Services(store, policy_file, control, warnings)
    app.add_middleware(Access, token, read_token, traces_token, policy_file)
    for kind in problems.STATUSES:
        app.add_exception_handler(kind, problems.explain)
    app.add_exception_handler(frame.Unchanged, frame.no_content)

    @app.get("/healthz", tags=["Status"])
    async def healthz() -> dict[str, str]:
        """Needs no token."""
        return {"status": "ok"}

    for router in (*ROUTERS, *extra_routers):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app
