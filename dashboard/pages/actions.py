"""What the buttons post to. Each goes back to the page that it was on."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, Form, Request
from fastapi.responses import RedirectResponse

from dashboard import acts
from dashboard.api.control import Act
from dashboard.api.runs import TraceId
from dashboard.control import Refused
from dashboard.services import Using
from loop_guard.config.schema import project_name

router = APIRouter(include_in_schema=False)


async def _back(request: Request) -> RedirectResponse:
    came_from = urlsplit(request.headers.get("referer", ""))
    path = "/" + came_from.path.lstrip("/\\")
    return RedirectResponse(f"{path}?{came_from.query}" if came_from.query else path, 303)


Back = Annotated[RedirectResponse, Depends(_back)]


@router.post("/runs/{trace_id}/stop")
async def stop_run(using: Using, trace_id: TraceId, back: Back) -> RedirectResponse:
    await acts.stop_run(using, trace_id, "dashboard")
    return back


@router.post("/runs/{trace_id}/resume")
async def resume_run(
    using: Using,
    trace_id: TraceId,
    back: Back,
    granted_usd: Annotated[acts.GrantedUsd, Form()] = 0,
    granted_steps: Annotated[acts.GrantedSteps, Form()] = 0,
) -> RedirectResponse:
    grant = acts.Grant(granted_usd=granted_usd, granted_steps=granted_steps)
    await acts.resume_run(using, trace_id, "dashboard", grant)
    return back


@router.post("/runs/{trace_id}/delete")
async def delete_run(using: Using, trace_id: TraceId) -> RedirectResponse:
    if left := (await acts.delete_run(using, trace_id, "dashboard")).copies.left:
        raise Refused(" ".join(["The run was deleted.", *left]))
    return RedirectResponse("/runs", 303)


@router.post("/halts/{act}")
async def stop_or_resume(
    using: Using, act: Act, back: Back, project: Annotated[str, Form()] = ""
) -> RedirectResponse:
    change = using.control.stop if act == "stop" else using.control.resume
    await change("", project and project_name(project), "dashboard")
    return back


@router.post("/approvals/{id}/{decision}")
async def decide(using: Using, id: str, decision: Literal["approve", "deny"], back: Back) -> RedirectResponse:
    await acts.decide(using, id, decision == "approve", "dashboard")
    return back
