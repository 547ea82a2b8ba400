"""Reading and changing the policy. `defaults` and `total` can stand for a project's name."""

from asyncio import to_thread
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from collector.queries.runs import project_names
from dashboard import acts
from dashboard.services import Caller, Services, Using
from loop_guard.config.describe import Origin
from loop_guard.config.schema import project_name

router = APIRouter(prefix="/api/policies", tags=["Policies"])


@dataclass(kw_only=True)
class Project:
    name: str
    has_entry: bool


@dataclass
class Projects:
    projects: list[Project]


@dataclass(kw_only=True)
class SettingView:
    value: Any
    origin: Origin


@dataclass(kw_only=True)
class PolicyView:
    version: str
    settings: dict[str, SettingView]


class Change(BaseModel):
    """A null removes a key, and "none" lifts a limit. With a `version`, an edit made since is a 409."""

    model_config = ConfigDict(extra="forbid")
    changes: acts.Changes
    version: str | None = None


def known_projects(using: Services) -> list[Project]:
    entries = using.policy_file.config.projects
    names = sorted({*entries, *project_names(using.store)})
    return [Project(name=name, has_entry=name in entries) for name in names]


def _table(using: Services, project: str) -> str:
    table = using.policy_file.table(project)
    return project if table == project or project_name(project) in project_names(using.store) else table


@router.get("")
def projects(using: Using) -> Projects:
    """Those in the policy file, and those that have runs."""
    return Projects(known_projects(using))


@router.post("/{project:path}/backtest")
async def backtest(using: Using, project: str, change: Change) -> acts.Review:
    """Saves nothing."""
    return await acts.review_policy(using, await to_thread(_table, using, project), change.changes)


@router.get("/{project:path}")
def policy(using: Using, project: str) -> PolicyView:
    version, settings = using.policy_file.version, using.policy_file.sources(_table(using, project))
    views = {key: SettingView(value=found.value, origin=found.origin) for key, found in settings.items()}
    return PolicyView(version=version, settings=views)


@router.patch("/{project:path}")
async def save(using: Using, via: Caller, project: str, change: Change) -> PolicyView:
    """Edits the policy file, keeping its comments. The change is in force when this returns."""
    table = await to_thread(_table, using, project)
    await acts.save_policy(using, table, change.changes, change.version, via)
    return await to_thread(policy, using, table)
