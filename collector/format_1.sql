-- Format 1. Once released, this file never changes: every later store is built on top of it.

CREATE TABLE openings (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, title VARCHAR, grouped_by VARCHAR,
    client VARCHAR, parent_span_id VARCHAR, linked_trace_id VARCHAR, session VARCHAR, succeeded BOOLEAN
);

CREATE TABLE agents (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, agent BIGINT, kind VARCHAR, name VARCHAR,
    parent_agent BIGINT, parent_span_id VARCHAR, client_id VARCHAR, title VARCHAR
);

CREATE TABLE model_spans (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, span_id VARCHAR, agent BIGINT, step BIGINT,
    turn BIGINT, new_turn BOOLEAN, compacted BOOLEAN, kind VARCHAR, api VARCHAR, upstream VARCHAR,
    path VARCHAR, model VARCHAR, stream BOOLEAN, duration_ms DOUBLE, first_token_ms DOUBLE, status BIGINT,
    outcome VARCHAR, finish VARCHAR, finish_reason VARCHAR, error VARCHAR, continues BOOLEAN,
    input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
    reasoning_tokens BIGINT, usage_estimated BOOLEAN, cost_nusd BIGINT, input_nusd BIGINT,
    cache_read_nusd BIGINT, cache_write_nusd BIGINT, output_nusd BIGINT, cost_source VARCHAR,
    output_limit BIGINT, saved_tokens BIGINT, saved_nusd BIGINT,
    calls STRUCT(span_id VARCHAR, name VARCHAR, call_id VARCHAR, validation VARCHAR)[], prompt_keep BIGINT,
    prompt_added BLOB, system_key BLOB, tools_key BLOB, reply_key BLOB, reasoning_key BLOB, links BIGINT[],
    resume_state BLOB, reply_id VARCHAR, traceparent VARCHAR, asked_model VARCHAR, asked_tokens BIGINT
);

CREATE TABLE tool_spans (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, span_id VARCHAR, agent BIGINT, step BIGINT,
    siblings BIGINT, name VARCHAR, call_id VARCHAR, in_text BOOLEAN, duration_ms DOUBLE, validation VARCHAR,
    failed BOOLEAN, result_chars BIGINT, sent_chars BIGINT, result_tokens BIGINT, repeats_step BIGINT,
    arguments_excerpt VARCHAR, call_key BLOB, call_index BIGINT, result_key BLOB, result_index BIGINT,
    mark BLOB
);

CREATE TABLE edits (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, result_id BIGINT, occurrence BIGINT,
    start BIGINT, "end" BIGINT, note VARCHAR, removed_tokens BIGINT, family BIGINT
);

CREATE TABLE events (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, kind VARCHAR, rule VARCHAR, agent BIGINT,
    step BIGINT, message VARCHAR, subject VARCHAR, excerpt VARCHAR, steps BIGINT[], cost_nusd BIGINT,
    needed_nusd BIGINT, granted_nusd BIGINT, granted_steps BIGINT, ref VARCHAR
);

CREATE TABLE findings (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, rule VARCHAR, step BIGINT, subject VARCHAR,
    message VARCHAR, fix VARCHAR, excerpt VARCHAR, cost_nusd BIGINT, times BIGINT
);

CREATE TABLE audits (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, action VARCHAR, via VARCHAR, detail VARCHAR
);

CREATE TABLE reported_spans (
    seq BIGINT, trace_id VARCHAR, project VARCHAR, at_us BIGINT, span_id VARCHAR, source_trace_id VARCHAR,
    parent_span_id VARCHAR, name VARCHAR, service VARCHAR, operation VARCHAR, duration_ms DOUBLE,
    failed BOOLEAN, attributes VARCHAR, text_key BLOB, counted BOOLEAN, model VARCHAR, reply_id VARCHAR,
    input_tokens BIGINT, output_tokens BIGINT, cache_read_tokens BIGINT, cache_write_tokens BIGINT,
    reasoning_tokens BIGINT, usage_estimated BOOLEAN, cost_nusd BIGINT, input_nusd BIGINT,
    cache_read_nusd BIGINT, cache_write_nusd BIGINT, output_nusd BIGINT
);

CREATE TABLE runs (
    trace_id VARCHAR, project VARCHAR, first_us BIGINT, last_us BIGINT, first_seq BIGINT, last_seq BIGINT,
    title VARCHAR, grouped_by VARCHAR, client VARCHAR, session VARCHAR, succeeded BOOLEAN, state VARCHAR,
    stop_reason VARCHAR, steps BIGINT, agents BIGINT, model_calls BIGINT, failed_calls BIGINT,
    unpriced_calls BIGINT, estimated_calls BIGINT, unmetered_calls BIGINT, calls_in_flight BIGINT,
    tool_calls BIGINT, failed_tool_calls BIGINT, input_tokens BIGINT, output_tokens BIGINT,
    cache_read_tokens BIGINT, cache_write_tokens BIGINT, reasoning_tokens BIGINT, cost_nusd BIGINT,
    input_nusd BIGINT, cache_read_nusd BIGINT, cache_write_nusd BIGINT, output_nusd BIGINT,
    saved_tokens BIGINT, saved_nusd BIGINT, findings BIGINT, finding_rules VARCHAR[], tools VARCHAR[],
    models VARCHAR[], pruned_spans BIGINT, pruned VARCHAR, reported_spans BIGINT, reported_calls BIGINT,
    reported_steps BIGINT, reported_input_tokens BIGINT, reported_output_tokens BIGINT, reported_nusd BIGINT,
    pending BLOB
);

CREATE TABLE contents (
    seq BIGINT, trace_id VARCHAR, key_prefix BIGINT, key BLOB, size_bytes BIGINT, body BLOB
);

CREATE TABLE project_keys (
    id VARCHAR, digest VARCHAR, project VARCHAR, name VARCHAR, created_us BIGINT, revoked_us BIGINT
);

CREATE TABLE spend (project VARCHAR, bucket_us BIGINT, nusd HUGEINT);
CREATE TABLE progress AS SELECT 0::BIGINT AS journal_position, 0::BIGINT AS seq;
CREATE TABLE delivered AS SELECT '' AS mark, true AS alone;
CREATE TABLE store_format AS SELECT 0 AS format;
