"""Findings: what is noticed about a run. They change nothing.

A rule is a module in `RULES`, named as the rule is, with one or more of these functions:

    on_arrival(arrival)               a call has been placed; it may yet be refused
    on_result(arrival, result, span)  once for each tool result
    on_step(arrival, settled)         a call was answered; the agent is still as the step before left it
    on_failure(arrival, ending)       a call was not answered
    on_rest(arrival, settled)         the agent has finished its work or, with no `settled`, was stopped

Each returns `Notices`, which `folding` turns into records. They run on every step, so each opens with a
cheap test. What a rule must remember goes in `agent.notes[__name__]`, which is bounded and which a reload
empties: a rule then misses a finding, and never invents one.
"""

import logging
from collections.abc import Callable

from loop_guard.arrival import Arrival
from loop_guard.findings import (
    cache_miss,
    duplicate_action,
    goal_dropped,
    heavy_reasoning,
    hidden_tool_error,
    ignored_retry_after,
    invalid_arguments,
    oversized_result,
    slow_tool,
    stale_context,
    tool_schema_changed,
    truncated_reply,
    unknown_tool,
    unused_tools,
    unverified_success,
)
from loop_guard.findings.folding import Folds
from loop_guard.findings.notice import Notices
from loop_guard.settle import Ending, Settled

RULES = (
    invalid_arguments,
    unknown_tool,
    truncated_reply,
    hidden_tool_error,
    unverified_success,
    duplicate_action,
    oversized_result,
    stale_context,
    goal_dropped,
    cache_miss,
    ignored_retry_after,
    heavy_reasoning,
    slow_tool,
    tool_schema_changed,
    unused_tools,
)

_log = logging.getLogger(__name__)
_Hooks = tuple[Callable[..., Notices], ...]


def _hooks(name: str) -> _Hooks:
    return tuple(getattr(rule, name) for rule in RULES if hasattr(rule, name))


_ON_ARRIVAL, _ON_RESULT, _ON_STEP, _ON_FAILURE, _ON_REST = map(
    _hooks, ("on_arrival", "on_result", "on_step", "on_failure", "on_rest")
)


def arrived(arrival: Arrival) -> None:
    step = arrival.run.steps + 1
    _ask(_ON_ARRIVAL, step, (arrival,))
    for result in arrival.results:
        if result.span:
            _ask(_ON_RESULT, step, (arrival, result, result.span))


def ended(arrival: Arrival, ending: Ending, settled: Settled) -> None:
    """Before the hold is released and the span is applied to the run."""
    span = settled.span
    if not span.step:
        _ask(_ON_FAILURE, arrival.run.steps + 1, (arrival, ending))
    elif span.kind == "generate":
        _ask(_ON_STEP, span.step, (arrival, settled))
        if not span.continues:
            rested(arrival, settled)


def rested(arrival: Arrival, settled: Settled | None = None) -> None:
    _ask(_ON_REST, settled.span.step if settled else arrival.run.steps, (arrival, settled))
    if folds := arrival.agent.notes.get(__name__):
        folds.rest(arrival)


def _ask(hooks: _Hooks, step: int, event: tuple[Arrival, *tuple[object, ...]]) -> None:
    for hook in hooks:
        try:
            if notices := hook(*event):
                notes = event[0].agent.notes
                folds = notes.get(__name__) or notes.setdefault(__name__, Folds())
                for notice in notices:
                    folds.add(event[0], hook.__module__.rpartition(".")[2], notice, step)
        except Exception as error:  # a call is worth more than a finding
            _note_fault(event[0], hook.__module__, error)


def _note_fault(arrival: Arrival, rule: str, error: Exception) -> None:
    """Once for a run, and without the error's own words, which may quote a user's text."""
    if ("fault", rule, "") not in arrival.run.told:
        arrival.run.told.add(("fault", rule, ""))
        _log.warning("%s failed with %s in run %s", rule, type(error).__name__, arrival.run.trace_id)
