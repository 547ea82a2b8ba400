"""A run's page, and the parts of it that load on request."""

from typing import Literal

from fastapi import APIRouter, Response

from collector.queries.costs import run_costs
from collector.queries.reported import REPORTS_PER_PAGE, report_detail, run_reports
from collector.queries.run import run_head
from collector.queries.step import step_detail, step_prompt
from collector.queries.steps import STEPS_PER_PAGE, run_steps, run_strip
from dashboard.api.runs import StepNumber, TraceId
from dashboard.charts.reported import span_tree
from dashboard.charts.strip import strip_chart
from dashboard.charts.waterfall import waterfall
from dashboard.folding import folded
from dashboard.limits import run_limits
from dashboard.pages.frame import Frame, Framed
from dashboard.rendering import render
from dashboard.services import Offset, Services, Using

router = APIRouter(prefix="/runs/{trace_id}", include_in_schema=False)

View = Literal["steps", "time"]


@router.get("")
def run_page(
    using: Using,
    frame: Framed,
    trace_id: TraceId,
    view: View = "steps",
    offset: Offset = 0,
    reports_offset: Offset = 0,
) -> Response:
    return _page(using, frame, trace_id, view, offset, 0, reports_offset)


@router.get("/steps/{number}")
def step_page(using: Using, frame: Framed, trace_id: TraceId, number: StepNumber) -> Response:
    return _page(using, frame, trace_id, "steps", 0, number)


@router.get("/steps/{number}/body")
def step_body(using: Using, trace_id: TraceId, number: StepNumber) -> Response:
    return render("step.html", step=step_detail(using.store, trace_id, number), trace_id=trace_id)


@router.get("/steps/{number}/prompt")
def prompt(using: Using, trace_id: TraceId, number: StepNumber, offset: Offset = 0) -> Response:
    found = step_prompt(using.store, trace_id, number, offset)
    return render("prompt.html", prompt=found, url=f"/runs/{trace_id}/steps/{number}/prompt")


@router.get("/reported/{span_id}")
def reported_body(using: Using, trace_id: TraceId, span_id: str) -> Response:
    return render("reported_span.html", detail=report_detail(using.store, trace_id, span_id))


def _page(
    using: Services, frame: Frame, trace_id: str, view: View, offset: int, focus: int, reports_offset: int = 0
) -> Response:
    run, page = run_head(using.store, trace_id), run_steps(using.store, trace_id, offset, focus)
    limits = run_limits(run, using.policy_file.config)
    budget_usd = next((limit.limit for limit in limits if limit.key == "run_budget_usd"), None)
    strip = strip_chart(run_strip(using.store, trace_id), run, budget_usd)
    return frame.page(
        "run.html",
        run=run,
        page=page,
        per_page=STEPS_PER_PAGE,
        view=view,
        focus=focus,
        limits=limits,
        strip=strip,
        costs=run_costs(using.store, trace_id),
        lines=folded(page, run.events) if view == "steps" else [],
        waterfall=waterfall(page.steps, run.agents) if view == "time" else None,
        reports=span_tree(run_reports(using.store, trace_id, reports_offset)) if run.reported_spans else [],
        reports_offset=reports_offset,
        reports_per_page=REPORTS_PER_PAGE,
        agents={agent.agent: agent for agent in run.agents},
        held=[reply for reply in frame.held if reply.trace_id == run.trace_id],
    )
