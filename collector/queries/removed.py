"""What the store still knows of calls whose spans are gone, pruned or deleted."""

from dataclasses import dataclass

from collector.queries.period import Period
from collector.queries.reading import Reading
from loop_guard.budgets.ledger import QUARTER_US

COUNTS = ("model_calls", "unpriced_calls", "estimated_calls", "input_tokens", "output_tokens")
_END_OF_TIME_US = 2**62


@dataclass(kw_only=True)
class Removed:
    counts: dict[str, int]
    """`COUNTS`, of runs that still have their summary."""
    spend: list[tuple[str, int, int]]
    """Project, time and nano-dollars."""


def removed_calls(db: Reading, period: Period) -> Removed:
    """`db` has the period's parameters. Money is dated by its quarter of an hour where `spend` has it,
    and all else by the start of its run."""
    removed = Removed(counts=dict.fromkeys(COUNTS, 0), spend=[])
    where = {column: period.where(column) for column in ("at_us", "first_us", "last_us", "bucket_us")}
    pruned_until_us, lost_runs = db.rows(_LOSSES.format(**where))[0]
    if pruned_until_us:
        for project, at_us, nusd, *counts in db.rows(_PRUNED.format(**where), until_us=pruned_until_us):
            removed.spend += [(project, at_us, nusd)] * (nusd > 0)
            for name, count in zip(COUNTS, counts, strict=True):
                removed.counts[name] += count
    if until_us := _END_OF_TIME_US if lost_runs else pruned_until_us:
        removed.spend += db.rows(_PROXIED.format(**where), until_us=until_us)
    return removed


# Says which spans need not be scanned again: none at all in a store that has lost nothing.
_LOSSES = """SELECT max(last_us) FILTER (pruned_spans > 0 AND {last_us}),
        (SELECT sum(nusd) FROM spend)
            > coalesce(sum(cost_nusd - reported_nusd) FILTER (grouped_by != 'import'), 0)
    FROM runs"""

# A summary, less the spans that are left. Of its money only what `spend` lacks: imported and reported.
_PRUNED = f"""WITH pruned AS MATERIALIZED (
        SELECT trace_id, project, grouped_by = 'import' AS imported, cost_nusd, reported_nusd,
            if(imported OR reported_nusd > 0, first_us // {QUARTER_US}, NULL) AS quarter, {", ".join(COUNTS)}
        FROM runs WHERE pruned_spans > 0 AND {{first_us}}
    ), kept AS (
        SELECT trace_id, cost_nusd, usage_estimated, input_tokens, output_tokens, false AS reported
        FROM model_spans WHERE kind != 'unmetered' AND {{at_us}} AND at_us <= $until_us
        UNION ALL SELECT trace_id, cost_nusd, usage_estimated, input_tokens, output_tokens, true
        FROM reported_spans WHERE counted AND {{at_us}} AND at_us <= $until_us
    )
    SELECT project, quarter * {QUARTER_US}, coalesce(sum(nusd), 0),
        {", ".join(f"sum({name})" for name in COUNTS)}
    FROM (
        SELECT project, quarter, if(imported, cost_nusd, reported_nusd) AS nusd, {", ".join(COUNTS)}
        FROM pruned
        UNION ALL SELECT project, quarter, if(imported OR reported, -kept.cost_nusd, 0), -1,
            -(kept.cost_nusd IS NULL)::INT, -usage_estimated::INT, -kept.input_tokens, -kept.output_tokens
        FROM kept JOIN pruned USING (trace_id)
    ) GROUP BY project, quarter"""

_PROXIED = f"""SELECT project, bucket_us, sum(nusd) FROM (
        SELECT project, bucket_us, nusd FROM spend
        UNION ALL SELECT project, greatest(at_us, 0) // {QUARTER_US} * {QUARTER_US}, -cost_nusd
        FROM model_spans ANTI JOIN (SELECT trace_id FROM runs WHERE grouped_by = 'import') USING (trace_id)
        WHERE {{at_us}} AND at_us < $until_us + {QUARTER_US}
    ) WHERE {{bucket_us}} AND bucket_us <= $until_us GROUP BY project, bucket_us HAVING sum(nusd) > 0"""
