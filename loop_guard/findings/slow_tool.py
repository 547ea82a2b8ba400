"""A tool kept the agent waiting for minutes."""

import re

from loop_guard.arrival import Arrival, Result
from loop_guard.findings.notice import Notice, Notices
from loop_guard.progress.marks import LAYOUT, WAITING
from loop_guard.records import ToolSpan
from loop_guard.tool_rules import rule_on

SLOW_MS = 120_000
AWAY_MS = 3_600_000
"""A longer gap is a run that was put aside and taken up again."""
_WAITS_FOR_SOMEONE = re.compile(r"(?<![a-z])ask|human|question|approv|confirm|plan|agent|task", re.IGNORECASE)


def on_result(arrival: Arrival, result: Result, span: ToolSpan) -> Notices:
    if not SLOW_MS <= span.duration_ms < AWAY_MS or arrival.new_turn:
        return ()
    # Results come together, so only the time of the slowest is known, and not which one that was.
    spans = [other.span for other in arrival.results if other.span]
    if span is not spans[0] or any(_waits(arrival, other) for other in spans):
        return ()
    if rule_on(
        arrival.policy, [other.call for other in arrival.results if other.call], arrival.run.tools_used
    ):
        return ()  # the time is a person's, who had to approve it
    names = sorted({other.name for other in spans})
    who = f"`{names[0]}`" if len(names) == 1 else "One of " + ", ".join(f"`{name}`" for name in names[:5])
    return [
        Notice(
            subject=", ".join(names),
            step=span.step,
            message=f"{who} took {span.duration_ms / 1000:,.0f} s to return.",
            fix="Give the tool a time limit, or mark it with `polls` if it is meant to wait.",
        )
    ]


def _waits(arrival: Arrival, span: ToolSpan) -> bool:
    return bool(
        LAYOUT.unpack(span.mark)[1] & WAITING
        or arrival.policy.polls(span.name)
        or _WAITS_FOR_SOMEONE.search(span.name)
        or any(agent.parent_span_id == span.span_id for agent in arrival.run.agents.values())
    )
