"""A call's arguments fail the tool's JSON Schema."""

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import Notice, Notices, call_share_nusd
from loop_guard.settle import Settled


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    if not settled.argument_errors:
        return ()
    span = settled.span
    cut = len(span.calls) - 1 if span.finish == "length" else None  # that is `truncated_reply`
    return [
        Notice(
            subject=span.calls[position].name,
            message=f"The model called `{span.calls[position].name}` with arguments that its schema rejects.",
            fix="Turn on strict tool calling, or make the schema say clearly what the tool takes.",
            excerpt=problem,
            cost_nusd=call_share_nusd(span),
        )
        for position, problem in settled.argument_errors.items()
        if position != cut
    ]
