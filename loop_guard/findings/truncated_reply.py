"""The reply ran into its output limit."""

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import NAME_CHARS, Notice, Notices, call_share_nusd
from loop_guard.settle import Settled

PROBE_TOKENS = 32
"""A client that sets a limit this low wants a label, a warm cache or a sign of life, and expects the cut."""


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    span, reply = settled.span, settled.reply
    if span.finish != "length" or reply is None:
        return ()
    asked = arrival.request.output_limit
    if not span.calls and asked is not None and asked <= PROBE_TOKENS:
        return ()
    subject, where, cost = "", "", None
    if span.calls:
        subject = span.calls[-1].name[:NAME_CHARS]
        where, cost = f", inside a call of `{subject}`", call_share_nusd(span)
    elif not reply.message.text:
        where, cost = ", before any of the answer was written", span.cost_nusd
    hold = arrival.hold
    limit = hold.set_by if hold and hold.has_cut(span) else "the request's output limit"
    return [
        Notice(
            subject=subject,
            message=f"The reply was cut off at {span.output_tokens:,} tokens{where}.",
            fix=f"Raise {limit}, or have the model write in smaller pieces.",
            cost_nusd=cost,
        )
    ]
