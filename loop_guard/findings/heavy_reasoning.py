"""A step spent very many tokens on reasoning, for little output."""

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import Notice, Notices
from loop_guard.settle import Settled

LEAST_TOKENS = 10_000
LEAST_SHARE = 0.9


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    span = settled.span
    if span.reasoning_tokens < LEAST_TOKENS or span.reasoning_tokens < span.output_tokens * LEAST_SHARE:
        return ()
    output = max(span.output_tokens, span.reasoning_tokens)
    return [
        Notice(
            subject=span.model,
            message=f"{span.reasoning_tokens:,} of the step's {output:,} output tokens were reasoning.",
            fix="Lower the reasoning effort or the thinking budget for steps like this one.",
            cost_nusd=None if span.cost_nusd is None else span.output_nusd * span.reasoning_tokens // output,
        )
    ]
