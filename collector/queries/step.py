"""What was said in one step, and the whole prompt that it was sent."""

from dataclasses import dataclass
from typing import Any

from collector.queries.content import (
    MAX_CHARS,
    MessageView,
    Text,
    call_in,
    clip,
    message_views,
    result_in,
    split_keys,
)
from collector.queries.difference import DiffLine, difference
from collector.queries.reading import OF_RUN, NotFound, Reading, reading_run
from collector.queries.run import RunFinding, read_findings
from collector.queries.spans import MODEL_COLUMNS, TOOL_COLUMNS, TOOL_USES, ModelCall, ToolUse, mark_withheld
from collector.store import Store
from loop_guard.history import ASSISTANT, REASONING
from loop_guard.records import KEY_BYTES

MOST_NEW_MESSAGES = 12
MESSAGES_PER_PAGE = 50


@dataclass(kw_only=True)
class Exchange:
    """A tool call with its texts, which are None when not kept. So is a diff; an empty one means equal."""

    use: ToolUse
    arguments: Text | None
    result: Text | None
    arguments_diff: list[DiffLine] | None = None
    result_diff: list[DiffLine] | None = None


@dataclass(kw_only=True)
class StepDetail:
    call: ModelCall
    content_kept: bool
    new_messages: list[MessageView | None]
    new_messages_left_out: int
    reasoning: Text | None
    reply: MessageView | None
    tools: list[Exchange]
    findings: list[RunFinding]


@dataclass(kw_only=True)
class Prompt:
    """As the agent sent it: before any cut or nudge of ours."""

    system: Text | None
    tools: Text | None
    messages: list[MessageView | None]
    offset: int
    total: int
    next_offset: int | None


@dataclass(kw_only=True)
class RawExchange:
    use: ToolUse
    arguments: str | None
    result: str | None
    result_key: bytes


def step_detail(store: Store, trace_id: str, step: int, max_chars: int = MAX_CHARS) -> StepDetail:
    with reading_run(store, trace_id) as db:
        row = step_row(db, step, f"{MODEL_COLUMNS}, prompt_added, reply_key, reasoning_key")
        added, reply, reasoning = (
            split_keys(row.pop("prompt_added")),
            row.pop("reply_key"),
            row.pop("reasoning_key"),
        )
        before = db.value(
            f"""SELECT arg_max(prompt_added, step) FROM model_spans
            WHERE {OF_RUN} AND agent = $agent AND step BETWEEN 1 AND $step - 1""",
            agent=row["agent"],
            step=step,
        )
        added = added if before is None else _news(added, set(split_keys(before)))
        shown = added[-MOST_NEW_MESSAGES:]
        messages = db.messages([*shown, reply, reasoning])
        exchanges = read_exchanges(db, [step])
        earlier = read_exchanges(db, [e.use.repeats_step for e in exchanges if e.use.repeats_step])
        return StepDetail(
            call=ModelCall(**row),
            content_kept=bool(messages),
            new_messages=message_views(shown, messages, max_chars),
            new_messages_left_out=len(added) - len(shown),
            reasoning=clip(messages[reasoning].text, max_chars) if reasoning in messages else None,
            reply=message_views([reply], messages, max_chars)[0],
            tools=[_compared(exchange, earlier, max_chars) for exchange in exchanges],
            findings=read_findings(db, step),
        )


def _news(added: list[bytes], before: set[bytes]) -> list[bytes]:
    """Without the replies that come back as history, and what a sliding window has only moved."""
    replies = {place for place, key in enumerate(added) if key[0] in (ASSISTANT, REASONING)}
    last = max(replies, default=0)
    return [
        key
        for place, key in enumerate(added)
        if place not in replies and (place >= last or key not in before)
    ]


def step_row(db: Reading, step: int, columns: str) -> dict[str, Any]:
    rows = db.records(f"SELECT {columns} FROM model_spans WHERE {OF_RUN} AND step = $step", step=step)
    if not rows or step < 1:
        raise NotFound(f"This run has no step {step}.")
    return rows[0]


def read_exchanges(db: Reading, steps: list[int]) -> list[RawExchange]:
    if not steps:
        return []
    rows = db.records(
        f"""SELECT {TOOL_COLUMNS}, call_key, call_index, result_key, result_index FROM {TOOL_USES}
        WHERE list_contains($steps, step) ORDER BY step, call_index, seq""",
        steps=steps,
    )
    messages = db.messages(row[key] for row in rows for key in ("call_key", "result_key"))
    exchanges = []
    for row in rows:
        call, key = call_in(messages.get(row.pop("call_key")), row.pop("call_index")), row.pop("result_key")
        result = result_in(messages.get(key), row.pop("result_index"))
        arguments = call.arguments if call else None
        exchanges.append(RawExchange(use=ToolUse(**row), arguments=arguments, result=result, result_key=key))
    mark_withheld(db, (exchange.use for exchange in exchanges))
    return exchanges


def _compared(now: RawExchange, earlier: list[RawExchange], max_chars: int) -> Exchange:
    view = Exchange(
        use=now.use,
        arguments=None if now.arguments is None else clip(now.arguments, max_chars),
        result=None if now.result is None else clip(now.result, max_chars),
    )
    before = max(
        (e for e in earlier if e.use.step == now.use.repeats_step and e.use.span_id != now.use.span_id),
        key=lambda e: (e.use.name == now.use.name, e.arguments == now.arguments, e.result == now.result),
        default=None,
    )
    if before:
        view.arguments_diff = difference(before.arguments, now.arguments)
        view.result_diff = difference(before.result, now.result)
    return view


def step_prompt(
    store: Store, trace_id: str, step: int, offset: int = 0, max_chars: int = MAX_CHARS
) -> Prompt:
    with reading_run(store, trace_id) as db:
        row = step_row(db, step, "agent, system_key, tools_key")
        keys = history_keys(db, row["agent"], step)
        end = offset + MESSAGES_PER_PAGE
        messages = db.messages([*keys[offset:end], row["system_key"], row["tools_key"]])
        system, tools = messages.get(row["system_key"]), messages.get(row["tools_key"])
        return Prompt(
            system=clip(system.text, max_chars) if system else None,
            tools=clip(tools.text, max_chars) if tools else None,
            messages=message_views(keys[offset:end], messages, max_chars),
            offset=offset,
            total=len(keys),
            next_offset=end if end < len(keys) else None,
        )


def history_keys(db: Reading, agent: int, step: int) -> list[bytes]:
    history = bytearray()
    for keep, added in db.rows(
        f"""SELECT prompt_keep, prompt_added FROM model_spans
        WHERE {OF_RUN} AND agent = $agent AND step BETWEEN 1 AND $step ORDER BY step""",
        agent=agent,
        step=step,
    ):
        # Where earlier spans were pruned, the gap reads as messages that are not kept.
        history += bytes(max(0, keep * KEY_BYTES - len(history)))
        history[keep * KEY_BYTES :] = added
    return split_keys(bytes(history))
