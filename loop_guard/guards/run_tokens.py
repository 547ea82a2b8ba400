"""`max_run_tokens`: input and output of all calls, with the input that this one would add."""

from loop_guard.arrival import Ask
from loop_guard.config.schema import Policy
from loop_guard.guards.verdict import Verdict
from loop_guard.runs import Run


def check(policy: Policy, run: Run, ask: Ask) -> Verdict | None:
    limit = policy.max_run_tokens
    if limit is None or run.tokens + run.held_tokens + ask.input_tokens <= limit:
        return None
    return Verdict(
        rule="max_run_tokens",
        action="stop" if run.tokens + ask.input_tokens > limit else "wait",
        message=f"The run has used {run.tokens:,} tokens, this call would add about {ask.input_tokens:,}, "
        f"and max_run_tokens is {limit:,}.",
        remedy="Raise max_run_tokens.",
    )
