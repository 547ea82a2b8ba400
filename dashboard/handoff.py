"""A hand-over as Markdown. Whatever an agent or a tool wrote stands in code, where it stays text."""

import re
from collections.abc import Iterator

from collector.queries.handoff import Handoff, HistoryMessage
from collector.queries.verdict import counted
from loop_guard.money import dollars, to_nusd

_BACKTICKS = re.compile(r"`+")


def as_markdown(run: Handoff) -> str:
    return "\n\n".join(_blocks(run)) + "\n"


def _blocks(run: Handoff) -> Iterator[str]:
    hedge = "" if run.cost_is_exact else "about "
    cost = "cost unknown" if run.cost_usd is None else hedge + dollars(to_nusd(run.cost_usd))
    yield f"# Hand-over of run {run.trace_id}"
    yield f"Project {_inline(run.project)}: {run.state}, {counted(run.steps, 'step')}, {cost}."
    yield "## Goal"
    yield _fenced(run.goal) if run.goal else "The request was not kept."
    yield "## Why it stopped" if run.state == "stopped" else "## Where it stands"
    yield _fenced(run.verdict)
    if run.last_error:
        yield "## Last error"
        yield _fenced(run.last_error)
    if run.findings:
        yield "## Findings"
        yield _fenced(
            "\n".join(f"Step {f.step}, {f.rule}: {f.message} {f.fix}".strip() for f in run.findings)
        )
    if run.calls:
        yield "## Calls"
        if run.steps_left_out:
            yield f"The calls of the first {counted(run.steps_left_out, 'step')} are left out."
        yield "\n".join(
            f"- Step {call.step}: {_inline(f'{call.tool} {call.arguments}')} ({call.outcome})"
            + (f" gave {_inline(call.result)}" if call.result else "")
            for call in run.calls
        )
    yield "## History"
    if run.messages_not_kept or not run.history:
        missing = counted(run.messages_not_kept, "message") if run.history else "this run"
        yield f"The content of {missing} was not captured, or has been pruned."
    for message in run.history:
        yield from _message(message)


def _message(message: HistoryMessage) -> Iterator[str]:
    yield f"### {message.role.capitalize()}"
    if message.text:
        yield _fenced(message.text)
    for call in message.calls:
        yield f"Calls {_inline(call.name)}" + (f" as {_inline(call.id)}:" if call.id else ":")
        yield _fenced(call.arguments)
    for result in message.results:
        label = "Error" if result.is_error else "Result"
        yield f"{label} of {_inline(result.call_id)}:" if result.call_id else f"{label}:"
        yield _fenced(result.text)
    if message.attachments_left_out:
        yield f"Not kept: {counted(message.attachments_left_out, 'attachment')}."


def _marks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def _fenced(text: str) -> str:
    fence = _marks(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def _inline(text: str) -> str:
    line, marks = " ".join(text.split()), _marks(text, 1)
    return f"{marks} {line} {marks}" if "`" in line or not line else f"{marks}{line}{marks}"
