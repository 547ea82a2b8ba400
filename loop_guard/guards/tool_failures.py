"""`max_tool_failures`: failures of one tool in a row."""

from loop_guard.arrival import Ask
from loop_guard.config.schema import Policy
from loop_guard.guards.verdict import Verdict
from loop_guard.runs import Run


def check(policy: Policy, run: Run, ask: Ask) -> Verdict | None:
    limit = policy.max_tool_failures
    if limit is None or ask.new_turn:
        return None
    for tool, steps in ask.agent.failures.items():
        if len(steps) >= limit:
            return Verdict(
                rule="max_tool_failures",
                message=f"`{tool}` failed {len(steps)} times in a row from step {steps[0]}, "
                f"and max_tool_failures is {limit}.",
                remedy="Send the agent a new message, raise max_tool_failures, or resume the run.",
                subject=tool,
                steps=tuple(dict.fromkeys(steps)),
            )
    return None
