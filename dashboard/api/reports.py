"""Figures over many runs, and the state of the server."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

from fastapi import APIRouter

from collector.queries.audit import AuditLog, audit_log
from collector.queries.overview import Overview, Split, overview
from collector.queries.period import Period, Range
from collector.queries.tools import ToolList, ToolSort, tool_reports
from dashboard import live
from dashboard.services import Limit, Offset, Using

router = APIRouter(prefix="/api", tags=["Reports"])


@dataclass
class Budgets:
    budgets: list[live.Budget]


@router.get("/overview")
def totals(using: Using, project: str = "", range: Range = "24h", by: Split = "project") -> Overview:
    zone = ZoneInfo(using.policy_file.config.defaults.timezone)
    return overview(using.store, Period(project=project, range=range), by, zone)


@router.get("/tools")
def tools(using: Using, project: str = "", range: Range = "7d", sort: ToolSort = "cost_usd") -> ToolList:
    return tool_reports(using.store, Period(project=project, range=range), sort)


@router.get("/audit")
def audit(
    using: Using, project: str = "", range: Range = "all", offset: Offset = 0, limit: Limit = 100
) -> AuditLog:
    return audit_log(using.store, Period(project=project, range=range), offset, limit)


@router.get("/budgets")
async def budgets(using: Using) -> Budgets:
    """Hourly, daily and monthly budgets. An empty `project` is the ceiling over all projects."""
    return Budgets(await live.budgets(using))


@router.get("/status")
async def status(using: Using) -> live.Status:
    return await live.status(using)
