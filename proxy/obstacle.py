"""Tells a person who has resumed a run whether its next call will be refused again."""

from msgspec.structs import replace

from collector.queries.spans import GuardEvent
from loop_guard import guards
from loop_guard.arrival import Ask
from loop_guard.budgets.holds import Quote, plan
from loop_guard.budgets.keeper import project_meters
from loop_guard.budgets.ledger import TOTAL
from loop_guard.engine import Engine
from loop_guard.guards.verdict import Verdict
from loop_guard.money import to_nusd
from loop_guard.run_ids import tightened
from loop_guard.runs import Run


def find_obstacle(engine: Engine, run: Run, stop: GuardEvent, run_id: str, now_us: int) -> str:
    """In words, or empty. `run_id` is the client's name for the run, which can carry limits."""
    config, ledger = engine.config, engine.budgets.ledger
    policy = tightened(config.policy(run.project), run_id)
    meters = ledger.meters(TOTAL, config.total, now_us)
    verdicts: list[Verdict] = []
    if policy.mode == "enforce" and (agent := run.agents.get(stop.agent)):
        meters = project_meters(ledger, policy, run, now_us) + meters
        if stop.rule != "allowed_models":  # no other stop says which model was asked for
            policy = replace(policy, allowed_models=None)
        verdicts += guards.verdicts(policy, run, Ask(agent=agent, at_us=now_us, model=stop.subject))
    refused = Quote(input_nusd=to_nusd(stop.needed_usd), token_nusd=0, most_tokens=0)
    for verdict in (*verdicts, plan(refused, meters)):
        if isinstance(verdict, Verdict) and verdict.action == "stop":
            remedy = verdict.remedy.replace("resume RUN", f"resume {run.trace_id[:12]}")
            return f"It will stop again. {verdict.message} {remedy}"
    # The refused call is not kept, so its size and whether it has a price cannot be judged again.
    if stop.rule == "max_run_tokens" or (stop.rule.endswith("_budget_usd") and not stop.needed_usd):
        return f"A resume does not change what stopped it: {stop.message}"
    return ""
