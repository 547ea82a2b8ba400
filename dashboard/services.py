"""What routes work with, as FastAPI dependencies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request

from collector.store import Store
from dashboard.control import Control, Via
from loop_guard.config.file import PolicyFile


@dataclass(frozen=True)
class Services:
    store: Store
    policy_file: PolicyFile
    control: Control
    warnings: Callable[[], list[str]] = list
    """Faults of the server's other parts, as sentences."""


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _via(request: Request) -> Via:
    return "cli" if request.headers.get("x-loop-guard-via") == "cli" else "api"


Using = Annotated[Services, Depends(_services)]
Caller = Annotated[Via, Depends(_via)]
Offset = Annotated[int, Query(ge=0, le=1_000_000_000)]
Limit = Annotated[int, Query(ge=1, le=1000)]
