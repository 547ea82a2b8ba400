"""`allowed_models`"""

from fnmatch import fnmatchcase

from loop_guard.arrival import Ask
from loop_guard.config.schema import Policy
from loop_guard.guards.verdict import Verdict
from loop_guard.runs import Run


def check(policy: Policy, run: Run, ask: Ask) -> Verdict | None:
    allowed = policy.allowed_models
    if allowed is None or any(fnmatchcase(ask.model, pattern) for pattern in allowed):
        return None
    listed = ", ".join(f'"{pattern}"' for pattern in allowed)
    return Verdict(
        rule="allowed_models",
        message=f'The model "{ask.model}" is not in allowed_models, which is [{listed}].',
        remedy="Use an allowed model, or add this one to allowed_models.",
        subject=ask.model,
    )
