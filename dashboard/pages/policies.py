"""The policy form: edit, review with a backtest, save."""

from asyncio import to_thread
from dataclasses import replace

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from dashboard import acts, policy_form
from dashboard.api.policies import known_projects
from dashboard.pages.frame import Frame, Framed
from dashboard.services import Services, Using
from loop_guard.config.file import DEFAULTS, TOTAL, ConfigError, ConflictError
from loop_guard.config.schema import project_name

router = APIRouter(include_in_schema=False)

MOST_FIELDS = 10_000


def _named(project: str) -> str:
    return project if project in (DEFAULTS, TOTAL) else project_name(project)


@router.get("/policies")
def policy_page(using: Using, frame: Framed, project: str = DEFAULTS, saved: bool = False) -> Response:
    return _page(using, frame, _named(project), policy_form.Draft(using.policy_file.version), saved=saved)


@router.post("/policies")
async def review_or_save(request: Request, using: Using, frame: Framed, project: str = DEFAULTS) -> Response:
    project = _named(project)
    posted = {name: str(value) for name, value in (await request.form(max_fields=MOST_FIELDS)).items()}
    draft, review = policy_form.read_draft(posted), None
    await to_thread(policy_form.check, draft, using.policy_file, project)
    try:
        if not draft.errors and posted.get("do") == "save":
            await acts.save_policy(using, project, dict(draft.changes), draft.version, "dashboard")
            return RedirectResponse(frame.link(saved=1), 303)
        if not draft.errors:
            review = await acts.review_policy(using, project, dict(draft.changes))
    except ConflictError:
        draft = replace(draft, version=using.policy_file.version, conflict=True)
    except ConfigError as error:
        draft.errors[""] = str(error)
    return await to_thread(_page, using, frame, project, draft, review)


def _page(
    using: Services,
    frame: Frame,
    project: str,
    draft: policy_form.Draft,
    review: acts.Review | None = None,
    saved: bool = False,
) -> Response:
    frame.query.pop("saved", None)
    return frame.page(
        "policies.html",
        409 if draft.conflict else 200,
        project=project,
        projects=known_projects(using),
        form=policy_form.build(using.policy_file, project, draft),
        draft=draft,
        review=review,
        saved=saved,
    )
