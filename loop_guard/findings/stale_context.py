"""Old tool results make up most of a long prompt."""

from bisect import bisect_left

from loop_guard.arrival import Arrival, Result
from loop_guard.findings.notice import Notice, Notices, resent_nusd
from loop_guard.records import ToolSpan
from loop_guard.settle import Settled

OLD_STEPS = 15
"""No more than the tips that an agent keeps."""
LEAST_TOKENS = 50_000

Totals = list[tuple[int, int]]
"""For each result in the history: its place, and the tokens of all results up to it."""


def on_arrival(arrival: Arrival) -> Notices:
    if arrival.keep < len(arrival.agent.keys) and (totals := arrival.agent.notes.get(__name__)):
        del totals[bisect_left(totals, (arrival.keep,)) :]
    return ()


def on_result(arrival: Arrival, result: Result, span: ToolSpan) -> Notices:
    if span.sent_chars < arrival.policy.oversized_result_chars:  # or two findings would count its cost
        totals: Totals = arrival.agent.notes.setdefault(__name__, [])
        totals.append((arrival.place_of(result.entry), span.result_tokens + (totals[-1][1] if totals else 0)))
    return ()


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    span, tips = settled.span, arrival.agent.tips
    if not tips or tips[-1].span.input_tokens < LEAST_TOKENS or len(tips) < OLD_STEPS:
        return ()
    totals: Totals = arrival.agent.notes.get(__name__, [])
    if span.input_tokens < tips[-1].span.input_tokens * 0.8 and arrival.keep == len(arrival.agent.keys):
        totals.clear()  # the provider cleared old results by itself
    old = bisect_left(totals, (tips[-OLD_STEPS].length,))
    tokens = min(totals[old - 1][1], span.input_tokens) if old else 0
    if tokens < LEAST_TOKENS or tokens * 2 <= span.input_tokens:
        return ()
    return [
        Notice(
            message=f"Tool results from {OLD_STEPS} or more steps back are about {tokens:,} of the prompt's "
            f"{span.input_tokens:,} tokens.",
            fix="Clear or summarise old results, in large batches so that the cache is seldom broken.",
            cost_nusd=resent_nusd(span, tokens),
            lasting=True,
        )
    ]
