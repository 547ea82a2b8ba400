"""A run as a sequence: a page of its model calls with their tools, and a strip that sums up all of them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from collector.queries.content import brief, call_in, split_keys
from collector.queries.reading import OF_RUN, NotFound, Reading, reading_run
from collector.queries.spans import MODEL_COLUMNS, TOOL_COLUMNS, TOOL_USES, ModelCall, ToolUse, mark_withheld
from collector.store import Store
from loop_guard.calls import Message

STEPS_PER_PAGE = 200
STRIP_COLUMNS = 200


@dataclass(kw_only=True)
class Step:
    """A model call that was not answered, or that is no part of the loop, has `call.step` 0."""

    call: ModelCall
    tools: list[ToolUse]
    asked: str
    said: str


@dataclass(kw_only=True)
class StepPage:
    steps: list[Step]
    offset: int
    total: int
    next_offset: int | None


@dataclass(kw_only=True)
class StripColumn:
    """One step, or in a long run several: then `tool` is the most used and token counts are means."""

    first_step: int
    last_step: int
    tool: str
    results: int
    repeated: int
    failed: int
    uncached_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    total_cost_usd: float | None


def run_steps(store: Store, trace_id: str, offset: int = 0, around_step: int = 0) -> StepPage:
    """The page that starts at `offset`, or the one that holds `around_step`."""
    with reading_run(store, trace_id) as db:
        if around_step:
            offset = _place_of(db, around_step) // STEPS_PER_PAGE * STEPS_PER_PAGE
        total = db.value(f"SELECT count(*) FROM model_spans WHERE {OF_RUN}")
        end = offset + STEPS_PER_PAGE
        return StepPage(
            steps=read_steps(db, offset, STEPS_PER_PAGE),
            offset=offset,
            total=total,
            next_offset=end if end < total else None,
        )


def steps_before(store: Store, trace_id: str, step: int, count: int = 5) -> tuple[str, list[Step]]:
    """The run's title, and the calls that led up to a step. Nothing for a run that was not recorded."""
    try:
        with reading_run(store, trace_id) as db:
            title = db.value("SELECT title FROM runs WHERE trace_id = $trace_id")
            end = db.value(f"SELECT count(*) FROM model_spans WHERE {OF_RUN} AND step <= $step", step=step)
            return title, read_steps(db, max(0, end - count - 1), min(end, count + 1))
    except NotFound:
        return "", []


def _place_of(db: Reading, step: int) -> int:
    seq = db.value(f"SELECT seq FROM model_spans WHERE {OF_RUN} AND step = $step", step=step)
    if seq is None:
        raise NotFound(f"This run has no step {step}.")
    return int(db.value(f"SELECT count(*) FROM model_spans WHERE {OF_RUN} AND seq < $own", own=seq))


def read_steps(db: Reading, offset: int, limit: int) -> list[Step]:
    calls = db.records(
        f"""SELECT {MODEL_COLUMNS}, reply_key, if(new_turn, prompt_added, ''::BLOB) AS prompt_added
        FROM model_spans WHERE {OF_RUN} ORDER BY seq LIMIT {limit:d} OFFSET {offset:d}"""
    )
    numbers = [call["step"] for call in calls if call["step"]] or [0]
    uses = db.records(
        f"""SELECT {TOOL_COLUMNS}, call_key, call_index FROM {TOOL_USES}
        WHERE step > 0 AND step BETWEEN $low AND $high ORDER BY step, call_index, seq""",
        low=min(numbers),
        high=max(numbers),
    )
    answered = {use["step"] for use in uses} - {use["step"] for use in uses if use["pending"]}
    # Clients append notes of their own after what the person said, so look a little way back.
    turns = [split_keys(call.pop("prompt_added"))[-3:] for call in calls]
    replies = [call.pop("reply_key") for call in calls]
    needed = [key for key, call in zip(replies, calls, strict=True) if call["step"] not in answered]
    # A run that sampling kept only once it went wrong has its earlier calls, but not their excerpts.
    needed += [use["call_key"] for use in uses if not use["arguments_excerpt"]]
    messages = db.messages([*needed, *(key for keys in turns for key in keys)])

    tools: dict[int, list[ToolUse]] = defaultdict(list)
    for use in uses:
        message, index = messages.get(use.pop("call_key")), use.pop("call_index")
        if (use["pending"] or not use["arguments_excerpt"]) and (asked := call_in(message, index)):
            use["arguments_excerpt"] = brief(asked.arguments)
        tools[use["step"]].append(ToolUse(**use))
    mark_withheld(db, (use for own in tools.values() for use in own))
    return [
        Step(
            call=ModelCall(**call),
            tools=tools[call["step"]],
            asked=_last_request(messages, turn),
            said=brief(messages[reply].text) if reply in messages and not tools[call["step"]] else "",
        )
        for call, turn, reply in zip(calls, turns, replies, strict=True)
    ]


def _last_request(messages: Mapping[bytes, Message], keys: list[bytes]) -> str:
    known = (messages[key] for key in reversed(keys) if key in messages)
    return next((brief(message.text) for message in known if message.role == "user" and message.text), "")


def run_strip(store: Store, trace_id: str) -> list[StripColumn]:
    with reading_run(store, trace_id) as db:
        steps = db.value("SELECT steps FROM runs WHERE trace_id = $trace_id")
        return db.views(StripColumn, _STRIP, size=max(1, -(-steps // STRIP_COLUMNS)))


# The cost of a call that is no step goes to the column of the step before it.
_STRIP = f"""WITH calls AS (
        SELECT *, (if(step > 0, step, greatest(max(step) OVER (ORDER BY seq), 1)) - 1) // $size AS place
        FROM (SELECT seq, step, input_tokens, cache_read_tokens, cache_write_tokens, cost_nusd
            FROM model_spans WHERE {OF_RUN})
    ), columns AS (
        SELECT place, min(nullif(step, 0)) AS first_step, max(step) AS last_step, sum(cost_nusd) AS cost_nusd,
            avg(input_tokens - cache_read_tokens - cache_write_tokens) FILTER (step > 0) AS uncached,
            avg(cache_read_tokens) FILTER (step > 0) AS reads,
            avg(cache_write_tokens) FILTER (step > 0) AS writes
        FROM calls GROUP BY place
    ), tools AS (
        SELECT (step - 1) // $size AS place, mode(name ORDER BY seq, call_index) AS tool,
            count_if(NOT pending) AS results, count_if(repeats_step > 0) AS repeated,
            count_if(failed) AS failed
        FROM {TOOL_USES} WHERE step > 0 GROUP BY place
    )
    SELECT first_step, last_step, coalesce(tool, '') AS tool, coalesce(results, 0) AS results,
        coalesce(repeated, 0) AS repeated, coalesce(failed, 0) AS failed,
        greatest(uncached, 0)::BIGINT AS uncached_tokens, reads::BIGINT AS cache_read_tokens,
        writes::BIGINT AS cache_write_tokens, sum(cost_nusd) OVER (ORDER BY place) / 1e9 AS total_cost_usd
    FROM columns LEFT JOIN tools USING (place) QUALIFY first_step IS NOT NULL ORDER BY place"""
