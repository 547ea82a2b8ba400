"""Chooses what to prune next: whole runs, the longest idle first, and never one that may be live."""

from duckdb import DuckDBPyConnection

from collector.reading import select
from collector.removal import remove_content, remove_runs, remove_spans
from collector.summary import ABANDONED_AFTER_US, RunRow
from loop_guard.config.schema import Retention

BATCH_SPANS = 20_000

_DAY_US = 86_400 * 1_000_000
_SPANS = "(model_calls + unmetered_calls + tool_calls + reported_spans - reported_calls - pruned_spans)"


def prune_batch(db: DuckDBPyConnection, limits: Retention, now_us: int) -> list[RunRow]:
    """Prunes one batch and returns its runs: none when nothing more can be done for `limits`."""
    idle = f"calls_in_flight = 0 AND last_us < {now_us - ABANDONED_AFTER_US}"

    def older_than(days: float | None) -> str:
        return "false" if days is None else f"last_us < {max(now_us - days * _DAY_US, 0):.0f}"

    stages = (
        (remove_runs, "true", older_than(limits.run_days)),
        (remove_spans, "pruned != 'spans'", older_than(limits.span_days)),
        (remove_spans, "pruned != 'spans'", _past_span_limit(limits.max_spans)),
        (remove_content, "pruned = ''", older_than(limits.content_days)),
        (remove_content, "pruned = ''", _past_content_limit(limits.max_content_mb)),
    )
    for remove, untouched, due in stages:
        batch = f"""
            SELECT trace_id FROM runs WHERE {idle} AND {untouched} AND {due}
            QUALIFY sum({_SPANS} + 1) OVER (ORDER BY last_us, last_seq) - {_SPANS} <= {BATCH_SPANS}
        """
        if runs := select(db, RunRow, "runs", f"trace_id IN ({batch})"):
            remove(db, runs)
            return runs
    return []


def _past_span_limit(max_spans: int | None) -> str:
    if max_spans is None:
        return "false"
    return f"""trace_id IN (
        SELECT trace_id FROM runs WHERE pruned != 'spans'
        QUALIFY sum({_SPANS}) OVER (ORDER BY last_us DESC, last_seq DESC) > {max_spans}
    )"""


def _past_content_limit(max_mb: int | None) -> str:
    """A run is weighed by the content that it wrote first. What others share stays, and more runs follow."""
    if max_mb is None:
        return "false"
    return f"""trace_id IN (
        WITH sizes AS (SELECT trace_id, sum(size_bytes) AS size FROM contents GROUP BY trace_id)
        SELECT trace_id FROM runs LEFT JOIN sizes USING (trace_id) WHERE pruned = ''
        QUALIFY sum(coalesce(size, 0)) OVER (ORDER BY last_us, last_seq) - coalesce(size, 0)
            < (SELECT sum(size) FROM sizes) - {max_mb * 1_000_000}
    )"""
