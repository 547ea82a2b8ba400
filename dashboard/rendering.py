"""Templates into replies. Autoescape is always on."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from collector.queries.verdict import counted
from dashboard import wording

_FILTERS = (
    counted,
    wording.amount,
    wording.argument_fields,
    wording.arguments_line,
    wording.clock,
    wording.compact,
    wording.duration,
    wording.label,
    wording.number,
    wording.percent,
    wording.prose,
    wording.relative,
    wording.stop_label,
    wording.usd,
    wording.usd_aligned,
    wording.visible,
)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("dashboard"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update({function.__name__: function for function in _FILTERS})
    return templates


def render(template: str, status: int = 200, /, **context: object) -> HTMLResponse:
    return HTMLResponse(_templates().get_template(template).render(context), status)
