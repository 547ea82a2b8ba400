"""`no_progress`: what to do about an agent that `progress` finds stuck."""

from loop_guard.arrival import Ask
from loop_guard.config.schema import Policy
from loop_guard.guards.verdict import Verdict
from loop_guard.runs import Run

NUDGE = (
    "\n\n[loop-guard: your last steps repeated earlier ones and brought nothing new. Try a different "
    "approach, or stop and say what blocks you. If the repetition goes on, this run will be stopped.]"
)
NUDGE_AGAIN_STEPS = 20
"""An agent that gets this far after a nudge took it, and its next rut earns another."""


def check(policy: Policy, run: Run, ask: Ask) -> Verdict | None:
    agent = ask.agent
    if policy.no_progress == "off" or ask.new_turn:
        return None
    stuck = agent.progress.stuck(policy.no_progress_rule == "strict")
    if stuck is None:
        return None
    verdict = Verdict(
        rule="no_progress",
        message=f"{stuck.reason}.",
        remedy="Send the agent a new message, or resume the run. If the tool is meant to be polled, "
        "give it `polls = true`.",
        subject=stuck.tool,
        steps=tuple(stuck.steps),
    )
    if policy.no_progress == "warn":
        verdict.action = "warn"
    elif policy.no_progress == "nudge":
        fresh = agent.nudged_at is None or agent.steps - agent.nudged_at > NUDGE_AGAIN_STEPS
        verdict.action = "nudge" if fresh else "stop"
    return verdict
