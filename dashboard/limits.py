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
    uses: tuple[tuple[str, Unit, float | None, float], ...] = (
        ("run_budget_usd", "usd", run.cost_usd if run.model_calls else 0, run.granted_usd),
        ("max_steps", "steps", run.steps, run.granted_steps),
        ("max_turn_steps", "steps", run.turn_steps, 0),
        ("max_run_tokens", "tokens", run.input_tokens + run.output_tokens, 0),
        ("max_run_seconds", "seconds", run.duration_ms / 1000, 0),
    )
    return [
        RunLimit(key=key, unit=unit, used=used, limit=limit + granted)
        for key, unit, used, granted in uses
        if (limit := getattr(policy, key)) is not None
    ]
