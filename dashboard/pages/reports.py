"""The pages about many runs: overview, runs, tools, approvals and the audit log."""

from typing import Annotated

from fastapi import APIRouter, Depends, Response

from collector.queries.audit import audit_log
from collector.queries.overview import Split, overview
from collector.queries.period import Period, Range
from collector.queries.runs import list_runs, project_names
from collector.queries.steps import steps_before
from collector.queries.tools import ToolSort, tool_reports
from dashboard import live
from dashboard.api.runs import Wanted
from dashboard.charts.spend import spend_chart
from dashboard.pages.frame import Framed
from dashboard.services import Offset, Using
from loop_guard.config.schema import project_name

router = APIRouter(include_in_schema=False)

MOST_HELD_SHOWN = 10


@router.get("/")
def overview_page(
    using: Using,
    frame: Framed,
    budgets: Annotated[list[live.Budget], Depends(live.budgets)],
    project: str = "",
    range: Range = "24h",
    by: Split = "project",
) -> Response:
    projects = project_names(using.store)
    if not projects:
        return frame.page("welcome.html")
    period = Period(project=project and project_name(project), range=range)
    view = overview(using.store, period, by, frame.zone)
    budgets = [budget for budget in budgets if not project or budget.project in ("", period.project)]
    budgets.sort(key=lambda budget: budget.left_usd / budget.limit_usd if budget.limit_usd else 0)
    return frame.page(
        "overview.html",
        view=view,
        chart=spend_chart(view.spend, frame.zone),
        budgets=budgets,
        policy_of=using.policy_file.config.policy,
        projects=projects,
        period=period,
        by=by,
    )


@router.get("/runs")
def runs_page(using: Using, frame: Framed, wanted: Wanted) -> Response:
    found, projects = list_runs(using.store, wanted), project_names(using.store)
    return frame.page("runs.html", found=found, period=wanted, projects=projects)


@router.get("/tools")
def tools_page(
    using: Using, frame: Framed, project: str = "", range: Range = "7d", sort: ToolSort = "cost_usd"
) -> Response:
    period = Period(project=project, range=range)
    found, projects = tool_reports(using.store, period, sort), project_names(using.store)
    return frame.page("tools.html", found=found, period=period, sort=sort, projects=projects)


@router.get("/approvals")
def approvals_page(using: Using, frame: Framed) -> Response:
    soonest = sorted(frame.held, key=lambda held: held.deadline)[:MOST_HELD_SHOWN]
    waiting = [(held, *steps_before(using.store, held.trace_id, held.step)) for held in soonest]
    return frame.page("approvals.html", waiting=waiting)


@router.get("/audit")
def audit_page(
    using: Using, frame: Framed, project: str = "", range: Range = "all", offset: Offset = 0
) -> Response:
    period = Period(project=project, range=range)
    log, projects = audit_log(using.store, period, offset), project_names(using.store)
    return frame.page("audit.html", log=log, period=period, offset=offset, projects=projects)
