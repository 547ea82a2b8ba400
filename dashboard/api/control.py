"""Stopping, resuming and approving."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter

from collector.queries.run import Run, run_head
from dashboard import acts, live
from dashboard.api.runs import TraceId
from dashboard.services import Caller, Using
from loop_guard.config.schema import project_name

router = APIRouter(prefix="/api", tags=["Control"])

Act = Literal["stop", "resume"]


@dataclass
class Approvals:
    approvals: list[live.HeldReply]


@dataclass
class Halts:
    halts: list[live.WideStop]


@dataclass(kw_only=True)
class ResumedRun(Run):
    """`obstacle` says what is still in the way of the run's next call."""

    obstacle: str


@router.post("/runs/{trace_id}/stop")
async def stop_run(using: Using, via: Caller, trace_id: TraceId) -> Run:
    """Streams in progress end at once. The stop lasts until the run is resumed."""
    await acts.stop_run(using, trace_id, via)
    return await to_thread(run_head, using.store, trace_id)


@router.post("/runs/{trace_id}/resume")
async def resume_run(
    using: Using, via: Caller, trace_id: TraceId, grant: acts.Grant | None = None
) -> ResumedRun:
    before = await acts.resume_run(using, trace_id, via, grant or acts.Grant())
    run = await to_thread(run_head, using.store, trace_id)
    return ResumedRun(**vars(run), obstacle=await using.control.obstacle(before))


@router.post("/projects/{project:path}/{act}")
async def stop_or_resume_project(using: Using, via: Caller, project: str, act: Act) -> Halts:
    await (using.control.stop if act == "stop" else using.control.resume)("", project_name(project), via)
    return Halts((await live.status(using)).halts)


@router.post("/everything/{act}")
async def stop_or_resume_everything(using: Using, via: Caller, act: Act) -> Halts:
    await (using.control.stop if act == "stop" else using.control.resume)("", "", via)
    return Halts((await live.status(using)).halts)


@router.get("/approvals")
async def approvals(using: Using) -> Approvals:
    return Approvals(await live.held_replies(using))


@router.post("/approvals/{id}/{decision}")
async def decide(using: Using, via: Caller, id: str, decision: Literal["approve", "deny"]) -> Approvals:
    """Gives the calls that still wait."""
    await acts.decide(using, id, decision == "approve", via)
    return Approvals(await live.held_replies(using))
