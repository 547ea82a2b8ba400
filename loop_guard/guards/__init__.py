"""Guards: rules that can stop a call before it goes upstream.

Each is a pure function of the policy, the run and the call, in a file of its own. To add one, write
`check` and list it here; the first verdict counts. Money is judged after them, by `holds`.
"""

from collections.abc import Callable, Iterator

from loop_guard.arrival import Ask
from loop_guard.config.schema import Policy
from loop_guard.guards import models, no_progress, run_seconds, run_tokens, steps, tool_failures, turn_steps
from loop_guard.guards.verdict import Verdict
from loop_guard.runs import Run

Guard = Callable[[Policy, Run, Ask], Verdict | None]

GUARDS: tuple[Guard, ...] = (
    models.check,
    run_seconds.check,
    turn_steps.check,
    tool_failures.check,
    no_progress.check,
    steps.check,
    run_tokens.check,
)


def verdicts(policy: Policy, run: Run, ask: Ask) -> Iterator[Verdict]:
    for guard in GUARDS:
        if verdict := guard(policy, run, ask):
            yield verdict
