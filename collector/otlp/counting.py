"""Counts each model call once, however many parties report it."""

from collections.abc import Iterable

from duckdb import DuckDBPyConnection

from collector.clock import now_us
from collector.tables import among
from loop_guard.records import Fact, ModelSpan, ReportedSpan

LOOK_BACK_US = 86_400 * 1_000_000
"""The bound lets a scan skip old rows."""

_AT_STAKE = """counted AND at_us >= $since AND (
    trace_id IN (SELECT unnest($traces::VARCHAR[])) OR reply_id IN (SELECT unnest($replies::VARCHAR[]))
)"""

_SAME_USAGE = """r.output_tokens = other.output_tokens AND r.input_tokens + r.output_tokens > 0
    AND r.input_tokens IN (other.input_tokens, other.uncached_tokens)
    AND (r.reply_id = other.reply_id OR r.reply_id = '' OR other.reply_id = '')"""

_REPORTS = """
    SELECT seq, trace_id, source_trace_id, span_id, parent_span_id, reply_id, input_tokens, output_tokens,
        input_tokens - cache_read_tokens - cache_write_tokens AS uncached_tokens, counted, at_us, duration_ms
    FROM reported_spans WHERE operation = 'model' AND at_us >= $since
"""

# One equality join for each kind of evidence: DuckDB would run an OR of them as a nested loop.
# Only the traces at stake are held in memory, where a day's reports may not fit.
_SEEN_ELSEWHERE = f"""
    WITH r AS MATERIALIZED (
        {_REPORTS} AND {_AT_STAKE}
    ), reported AS MATERIALIZED (
        {_REPORTS} AND (
            trace_id IN (SELECT trace_id FROM r) OR source_trace_id IN (SELECT source_trace_id FROM r)
        )
    ), proxied AS MATERIALIZED (
        SELECT trace_id, at_us, span_id, traceparent, reply_id, input_tokens, output_tokens,
            input_tokens - cache_read_tokens - cache_write_tokens AS uncached_tokens
        FROM model_spans WHERE at_us >= $since AND kind != 'unmetered' AND (
            trace_id IN (SELECT trace_id FROM r) OR reply_id IN (SELECT nullif(reply_id, '') FROM r)
            OR traceparent[:32] IN (SELECT source_trace_id FROM r)
        )
    )
    SELECT seq FROM r SEMI JOIN proxied USING (trace_id, span_id)
    UNION SELECT seq FROM r SEMI JOIN proxied ON traceparent = source_trace_id || '-' || r.span_id
    UNION SELECT seq FROM r SEMI JOIN proxied other ON r.reply_id = other.reply_id AND r.reply_id != ''
    UNION SELECT seq FROM r SEMI JOIN proxied other ON r.trace_id = other.trace_id AND {_SAME_USAGE}
    UNION SELECT seq FROM r SEMI JOIN proxied other ON source_trace_id = traceparent[:32] AND {_SAME_USAGE}
    UNION SELECT seq FROM (FROM r WHERE input_tokens + output_tokens = 0 AND reply_id = '') r
        SEMI JOIN proxied other
        ON r.trace_id = other.trace_id AND other.at_us BETWEEN r.at_us AND r.at_us + r.duration_ms * 1000
    UNION SELECT seq FROM r SEMI JOIN reported other
        ON r.source_trace_id = other.source_trace_id AND r.span_id = other.parent_span_id
        AND other.input_tokens + other.output_tokens > 0
    UNION SELECT seq FROM r SEMI JOIN reported other
        ON r.source_trace_id = other.source_trace_id AND r.parent_span_id = other.span_id
        AND r.input_tokens + r.output_tokens = 0
    UNION SELECT seq FROM r SEMI JOIN reported other
        ON r.trace_id = other.trace_id AND r.reply_id = other.reply_id AND r.reply_id != ''
        AND r.span_id != other.parent_span_id AND r.parent_span_id != other.span_id AND other.counted
        AND (other.input_tokens + other.output_tokens, -other.seq)
            > (r.input_tokens + r.output_tokens, -r.seq)
"""

_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_COST_PARTS = ("input_nusd", "cache_read_nusd", "cache_write_nusd", "output_nusd")

# The reverse of what `Tally` adds for a counted span.
_TAKE_BACK = f"""
    UPDATE runs SET {", ".join(f"{name} = runs.{name} - gone.{name}" for name in _USAGE + _COST_PARTS)},
        steps = steps - answered, model_calls = model_calls - calls,
        failed_calls = failed_calls - (calls - answered), unpriced_calls = unpriced_calls - (calls - priced),
        estimated_calls = estimated_calls - estimated,
        cost_nusd = if(model_calls - unpriced_calls > priced, cost_nusd - nusd, NULL),
        reported_calls = reported_calls - calls, reported_steps = reported_steps - answered,
        reported_nusd = reported_nusd - nusd,
        reported_input_tokens = reported_input_tokens - gone.input_tokens,
        reported_output_tokens = reported_output_tokens - gone.output_tokens
    FROM (
        SELECT trace_id, {", ".join(f"sum({name}) AS {name}" for name in _USAGE + _COST_PARTS)},
            count(*) AS calls, count_if(NOT failed) AS answered, count(cost_nusd) AS priced,
            count_if(usage_estimated) AS estimated, coalesce(sum(cost_nusd), 0) AS nusd
        FROM reported_spans WHERE {{these}} GROUP BY trace_id
    ) AS gone WHERE runs.trace_id = gone.trace_id
"""


class Counting:
    """Part of the writer. Until a model call has been reported, it costs a batch nothing."""

    def __init__(self) -> None:
        self._has_reports: bool | None = None

    def take_back_doubles(
        self, db: DuckDBPyConnection, proxied: list[ModelSpan], reported: list[ReportedSpan]
    ) -> set[str]:
        """For spans that were just added. Returns the runs whose rows it changed.

        The proxy's account of a call wins. Among reports, the innermost that has token counts wins.
        """
        reported = [span for span in reported if span.operation == "model"]
        if reported or self._has_reports is None:
            self._has_reports = bool(
                db.execute("SELECT 1 FROM reported_spans WHERE counted LIMIT 1").fetchall()
            )
        calls: list[ModelSpan | ReportedSpan] = [*proxied, *reported]
        if not calls or not self._has_reports:
            return set()
        traces = {call.trace_id for call in calls} | {call.traceparent[:32] for call in proxied}
        values = {
            "since": earliest_us(calls),
            "traces": list(traces),
            "replies": list({call.reply_id for call in calls} - {""}),
        }
        if (
            not reported
            and not db.execute(f"SELECT 1 FROM reported_spans WHERE {_AT_STAKE}", values).fetchall()
        ):
            return set()
        doubles = [seq for (seq,) in db.execute(_SEEN_ELSEWHERE, values).fetchall()]
        if not doubles:
            return set()
        these = among("seq", doubles)
        db.execute(_TAKE_BACK.format(these=these))
        db.execute(f"UPDATE reported_spans SET counted = false WHERE {these}")
        return {run for (run,) in db.execute(f"SELECT trace_id FROM reported_spans WHERE {these}").fetchall()}


def earliest_us(spans: Iterable[Fact]) -> int:
    """From when on another account of these spans is looked for. A reporter's clock may be far ahead."""
    return min(now_us(), *(span.at_us for span in spans)) - LOOK_BACK_US
