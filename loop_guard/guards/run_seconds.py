"""`max_run_seconds`: time since the run began, or since a person resumed it."""

from loop_guard.arrival import Ask
from loop_guard.config.schema import Policy
from loop_guard.guards.verdict import Verdict
from loop_guard.runs import Run


def deadline_us(policy: Policy, run: Run) -> int | None:
    limit = policy.max_run_seconds
    return None if limit is None else run.clock_from_us + int(limit * 1_000_000)


def check(policy: Policy, run: Run, ask: Ask) -> Verdict | None:
    if policy.max_run_seconds is None or ask.at_us < (deadline_us(policy, run) or 0):
        return None
    elapsed = (ask.at_us - run.clock_from_us) / 1e6
    return Verdict(
        rule="max_run_seconds",
        message=f"The run has lasted {elapsed:,.1f} s, and max_run_seconds is {policy.max_run_seconds:g}.",
        remedy="Raise max_run_seconds, or resume the run, which starts its clock again.",
    )
