"""Calls that a budget has refused."""

from collections.abc import Mapping

from collector.queries.reading import reading
from collector.store import Store

_REFUSALS = """SELECT budgets.project, rule, max(needed_nusd) FROM events
    JOIN (SELECT unnest($projects) AS project, unnest($keys) AS rule, unnest($starts) AS starts_us) AS budgets
        USING (rule)
    WHERE kind = 'stop' AND at_us >= starts_us AND budgets.project IN ('', events.project)
        AND (trace_id, rule) IN (SELECT trace_id, stop_reason FROM runs WHERE state = 'stopped')
    GROUP BY ALL"""


def dearest_refusals(store: Store, starts_us: Mapping[tuple[str, str], int]) -> dict[tuple[str, str], int]:
    """By project ('' for all) and key: the most that a run it still stops needed, in nano-dollars."""
    if not starts_us:
        return {}
    projects, keys = map(list, zip(*starts_us, strict=True))
    with reading(store) as db:
        rows = db.rows(_REFUSALS, projects=projects, keys=keys, starts=list(starts_us.values()))
    return {(project, key): nusd for project, key, nusd in rows}
