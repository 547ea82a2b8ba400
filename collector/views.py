"""The views that people query and export. docs/data.md describes each column, and a test holds it to that."""

from collector.queries.runs import STATE


def _time(column: str) -> str:
    return f"make_timestamp({column})"


_USAGE = "input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens"
_COUNTED_USAGE = ", ".join(f"if(counted, {c}, NULL) AS {c}" for c in [*_USAGE.split(", "), "usage_estimated"])
_SPAN = f"trace_id, project, span_id, {_time('at_us')} AS started_at, duration_ms"
_SPAN_COLUMNS = f"""trace_id, project, span_id, kind, name, agent, step, started_at, duration_ms, failed,
    error, model, upstream, first_token_ms, status, outcome, finish_reason, {_USAGE}, usage_estimated,
    cost_usd, tool_calls, arguments, validation, result_chars, sent_chars, repeats_step"""

VIEWS = {
    "runs": f"""
        SELECT trace_id, project, title, {STATE} AS state, stop_reason, {_time("first_us")} AS started_at,
            {_time("last_us")} AS updated_at, (last_us - first_us) / 1e3 AS duration_ms, steps, agents,
            model_calls, failed_calls, tool_calls, failed_tool_calls, {_USAGE}, cost_nusd / 1e9 AS cost_usd,
            unpriced_calls, estimated_calls, saved_tokens, saved_nusd / 1e9 AS saved_usd, findings, models,
            tools, grouped_by, session, client, succeeded, pruned_spans
        FROM store.runs""",
    "spans": f"""
        SELECT {_SPAN_COLUMNS} FROM (
            SELECT {_SPAN}, if(kind = 'unmetered', kind, 'model') AS kind,
                if(model = '', path, model) AS name, agent, step, outcome != 'ok' AS failed,
                nullif(error, '') AS error, model, upstream,
                first_token_ms, status, outcome, finish_reason, {_USAGE}, usage_estimated,
                cost_nusd / 1e9 AS cost_usd, [call.name FOR call IN calls] AS tool_calls
            FROM store.model_spans
            UNION ALL BY NAME
            SELECT {_SPAN}, 'tool' AS kind, name, agent, step, failed, arguments_excerpt AS arguments,
                validation, result_chars, sent_chars, nullif(repeats_step, 0) AS repeats_step
            FROM store.tool_spans
            UNION ALL BY NAME
            SELECT {_SPAN}, 'reported' AS kind, name, failed, nullif(model, '') AS model,
                {_COUNTED_USAGE},
                if(counted, cost_nusd / 1e9, NULL) AS cost_usd
            FROM store.reported_spans
        )""",
    "findings": f"""
        SELECT trace_id, project, {_time("at_us")} AS found_at, rule, step, subject, message, fix, excerpt,
            cost_nusd / 1e9 AS cost_usd
        FROM store.findings""",
    "events": f"""
        SELECT trace_id, project, {_time("at_us")} AS happened_at, kind AS action, rule, step, subject,
            message
        FROM store.events""",
}
