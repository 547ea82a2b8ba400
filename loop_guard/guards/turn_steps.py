"""`max_turn_steps`: steps of one agent since a person last spoke."""

from loop_guard.arrival import Ask
from loop_guard.config.schema import Policy
from loop_guard.guards.verdict import Verdict
from loop_guard.runs import Run


def check(policy: Policy, run: Run, ask: Ask) -> Verdict | None:
    limit, agent = policy.max_turn_steps, ask.agent
    if limit is None or agent.kind == "side" or (ask.new_turn and agent.kind != "sub"):
        return None
    if run.stop and run.stop.rule == "max_turn_steps":
        # The parent of a stopped sub-agent would only start another.
        stopped = run.agents.get(run.stop.agent)
        agent = stopped if stopped and stopped.family == agent.family else agent
    if agent.turn_steps < limit or (ask.new_turn and agent is ask.agent):
        return None
    return Verdict(
        rule="max_turn_steps",
        message=f"An agent has taken {agent.turn_steps:,} steps since a person last spoke, "
        f"and max_turn_steps is {limit:,}.",
        remedy="Send it a new message, raise max_turn_steps, or resume the run.",
    )
