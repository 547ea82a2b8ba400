"""Which run a reported trace belongs to, and which of its spans the store has already."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection
from msgspec import Struct

from collector.otlp.counting import earliest_us
from loop_guard.records import ReportedSpan


class Home(Struct, gc=False):
    trace_id: str
    project: str
    proxied: bool
    pruned_until_us: int
    """Spans up to then may have been stored and removed, and the run's totals would still count them."""


_TRACES = "(SELECT unnest($traces::VARCHAR[]))"

_HOMES = f"""
    WITH replies(source, reply_id) AS (SELECT unnest($reply_traces::VARCHAR[]), unnest($replies::VARCHAR[])),
    ties(source, trace_id, rank) AS (
        SELECT trace_id, trace_id, if(grouped_by = 'otlp', 5, 1) FROM runs WHERE trace_id IN {_TRACES}
        UNION SELECT linked_trace_id, trace_id, 2 FROM openings
            WHERE at_us >= $since AND linked_trace_id IN {_TRACES}
        UNION SELECT traceparent[:32], trace_id, 2 FROM model_spans
            WHERE at_us >= $since AND traceparent != '' AND traceparent[:32] IN {_TRACES}
        UNION SELECT source, trace_id, 3 FROM replies JOIN model_spans USING (reply_id) WHERE at_us >= $since
        UNION SELECT source_trace_id, trace_id, 4 FROM reported_spans
            WHERE at_us >= $since AND source_trace_id != trace_id AND source_trace_id IN {_TRACES}
    )
    SELECT DISTINCT ON (source) source, trace_id, project, grouped_by != 'otlp',
        if(pruned_spans > 0, last_us, -1)
    FROM ties JOIN runs USING (trace_id) ORDER BY source, rank, first_seq
"""

_STORED = f"""
    SELECT source_trace_id, span_id FROM (
        SELECT source_trace_id, span_id FROM reported_spans WHERE at_us >= $since
        UNION ALL SELECT trace_id, span_id FROM model_spans WHERE at_us >= $since
        UNION ALL SELECT trace_id, span_id FROM tool_spans WHERE at_us >= $since
    ) WHERE source_trace_id IN {_TRACES} AND span_id IN (SELECT unnest($spans::VARCHAR[]))
"""


def homes(db: DuckDBPyConnection, spans: Sequence[ReportedSpan]) -> dict[str, Home]:
    """By source trace. In order: the proxied run of that id; one whose calls named it in `traceparent`; one
    that got a reply that it reports; the run where its earlier spans are."""
    replied = [span for span in spans if span.reply_id]
    replies = {
        "reply_traces": [span.source_trace_id for span in replied],
        "replies": [span.reply_id for span in replied],
    }
    return {row[0]: Home(*row[1:]) for row in db.execute(_HOMES, _scope(spans) | replies).fetchall()}


def stored(db: DuckDBPyConnection, spans: Sequence[ReportedSpan]) -> set[tuple[str, str]]:
    """Trace and span ids. The proxy's own spans are among them, for when our export comes back."""
    return set(db.execute(_STORED, _scope(spans) | {"spans": [span.span_id for span in spans]}).fetchall())


def _scope(spans: Sequence[ReportedSpan]) -> dict[str, object]:
    return {"since": earliest_us(spans), "traces": list({span.source_trace_id for span in spans})}
