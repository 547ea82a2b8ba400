"""An error as a reply: JSON for programs, a page for browsers."""

from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from collector.queries.reading import NotFound
from collector.store import StoreError
from dashboard.api import traces
from dashboard.control import Refused
from dashboard.rendering import render
from loop_guard.config.errors import show_path
from loop_guard.config.file import ConfigError, ConflictError

STATUSES: dict[type[Exception], int] = {
    ClientDisconnect: 400,
    NotFound: 404,
    Refused: 409,
    ConflictError: 409,
    ConfigError: 422,
    RequestValidationError: 422,
    StoreError: 503,
    HTTPException: 500,
}


def problem(request: Request, status: int, detail: str) -> Response:
    response: Response
    if request.scope["path"] == traces.PATH:
        response = traces.refusal(request, status, detail)
    elif "text/html" in request.headers.get("accept", "") and not request.scope["path"].startswith("/api/"):
        template = "sign_in.html" if status == 401 else "problem.html"
        tried = "token" in request.query_params
        response = render(template, status, heading=HTTPStatus(status).phrase, detail=detail, tried=tried)
    else:
        response = JSONResponse({"detail": detail}, status)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    return response


async def explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        response = problem(request, error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response
    status = next(status for kind, status in STATUSES.items() if isinstance(error, kind))
    if isinstance(error, RequestValidationError):
        return problem(request, status, "; ".join(dict.fromkeys(map(_fault, error.errors()))))
    return problem(request, status, str(error))


def _fault(fault: dict[str, Any]) -> str:
    match fault["loc"]:
        case ["body", "changes", key, *_]:  # pydantic tells of each type that the value is not
            return f"{show_path((key,))}: must be text, a number, true, false, a list of text, or null"
    return f"{'.'.join(map(str, fault['loc'][1:2]))}: {fault['msg']}"
