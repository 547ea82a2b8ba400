"""What a person can do, the same from a page and from the API."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from collector.queries.reading import NotFound
from collector.queries.run import Run, run_head
from collector.queries.runs import project_names
from collector.transcript_places import Copies, remove_copies
from dashboard.control import Refused, Via
from dashboard.limits import run_limits
from dashboard.services import Services
from loop_guard.config.file import DEFAULTS, TOTAL, describe_changes
from loop_guard.config.schema import project_name
from loop_guard.money import to_nusd, to_usd

MOST_BACKTESTED_PROJECTS = 10

Changes = dict[str, str | bool | int | float | list[str] | None]
GrantedUsd = Annotated[float, Field(ge=0, le=1_000_000)]
GrantedSteps = Annotated[int, Field(ge=0, le=1_000_000_000)]


class Grant(BaseModel):
    """Added to the run's own limits."""

    model_config = ConfigDict(extra="forbid")
    granted_usd: GrantedUsd = 0
    granted_steps: GrantedSteps = 0


@dataclass(kw_only=True)
class DeletedRun(Run):
    copies: Copies


@dataclass(kw_only=True)
class BacktestStop:
    trace_id: str
    title: str
    step: int
    rule: str
    saved_usd: float | None
    finished_well: bool


@dataclass(kw_only=True)
class Review:
    """What a change is, and what the policy with it would have done to recent runs."""

    changes: list[str]
    projects: list[str]
    not_tried: str | None
    unread_replies: int
    runs_tried: int
    saved_usd: float
    stops: list[BacktestStop]


async def stop_run(using: Services, trace_id: str, via: Via) -> None:
    run = await to_thread(run_head, using.store, trace_id)
    await using.control.stop(run.trace_id, run.project, via)


async def resume_run(using: Services, trace_id: str, via: Via, grant: Grant) -> Run:
    """Gives the run as it was before."""
    run = await to_thread(run_head, using.store, trace_id)
    # Whoever grants $2 to a run with no budget takes it to be held to that, and it would be held to nothing.
    limited = {limit.key for limit in run_limits(run, using.policy_file.config)}
    for key, granted in (("run_budget_usd", grant.granted_usd), ("max_steps", grant.granted_steps)):
        if granted and key not in limited:
            raise Refused(
                f"Not resumed: the run has no {key} to add to. Set one in the policy, or grant nothing."
            )
    await using.control.resume(
        run.trace_id, run.project, via, to_nusd(grant.granted_usd), grant.granted_steps
    )
    return run


async def delete_run(using: Services, trace_id: str, via: Via) -> DeletedRun:
    run = await to_thread(run_head, using.store, trace_id)
    await using.control.delete(run.trace_id, run.project, via)
    copies = await to_thread(remove_copies, using.store.data_dir, using.policy_file.config.transcripts, run)
    return DeletedRun(**vars(run), copies=copies)


async def decide(using: Services, approval_id: str, approve: bool, via: Via) -> None:
    if not await using.control.decide(approval_id, approve, via):
        raise NotFound(
            f"No call waits under the id {approval_id}. It was decided already, or its time ran out."
        )


async def save_policy(using: Services, project: str, changes: Changes, version: str | None, via: Via) -> None:
    await to_thread(using.policy_file.set, project, changes, version)
    await using.control.policy_saved(via)


async def review_policy(using: Services, project: str, changes: Changes) -> Review:
    old, new = using.policy_file.config, await to_thread(using.policy_file.preview, project, changes)
    projects = [] if project == TOTAL else [project_name(project)]
    if project == DEFAULTS:
        known = await to_thread(project_names, using.store)
        projects = [name for name in known if old.policy(name) != new.policy(name)][:MOST_BACKTESTED_PROJECTS]
    tried = [""] if project == TOTAL else projects
    try:
        results, problem = [await using.control.backtest(name, new) for name in tried], None
    except Refused as refusal:  # a limit must be savable even when it cannot be tried out
        results, problem = [], str(refusal)
    stops = sorted((stop for result in results for stop in result.stops), key=lambda s: -(s.saved_nusd or 0))
    return Review(
        changes=describe_changes(old, new),
        projects=projects,
        not_tried=problem,
        unread_replies=sum(result.unread_replies for result in results),
        runs_tried=sum(result.runs_tried for result in results),
        saved_usd=to_usd(sum(stop.saved_nusd or 0 for stop in stops)),
        stops=[
            BacktestStop(
                trace_id=stop.trace_id,
                title=stop.title,
                step=stop.step,
                rule=stop.rule,
                saved_usd=None if stop.saved_nusd is None else to_usd(stop.saved_nusd),
                finished_well=stop.finished_well,
            )
            for stop in stops
        ],
    )
