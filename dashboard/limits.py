"""How much of each of its limits a run has used."""

from dataclasses import dataclass
from typing import Literal

from collector.queries.run import Run
from loop_guard.config.schema import Config
from loop_guard.run_ids import tightened

Unit = Literal["usd", "steps", "tokens", "seconds"]


@dataclass(kw_only=True)
class RunLimit:
    """`limit` is that of the policy now in force, with what a person granted on resuming."""

    key: str
    unit: Unit
    used: float | None
    limit: float


def run_limits(run: Run, config: Config) -> list[RunLimit]:
    policy = tightened(config.policy(run.project), run.session)
    cost_usd = run.cost_usd and round(run.cost_usd - run.reported_usd, 9)
    clock_from = max([run.started_at, *(e.started_at for e in run.events if e.action == "resume")])
    uses: tuple[tuple[str, Unit, float | None, float], ...] = (
        ("run_budget_usd", "usd", cost_usd if run.model_calls else 0, run.granted_usd),
        ("max_steps", "steps", run.steps - run.reported_steps, run.granted_steps),
        ("max_turn_steps", "steps", run.turn_steps, 0),
        ("max_run_tokens", "tokens", run.input_tokens + run.output_tokens - run.reported_tokens, 0),
        ("max_run_seconds", "seconds", (run.updated_at - clock_from).total_seconds(), 0),
    )
    return [
        RunLimit(key=key, unit=unit, used=used, limit=limit + granted)
        for key, unit, used, granted in uses
        if (limit := getattr(policy, key)) is not None and run.grouped_by != "otlp"
    ]
