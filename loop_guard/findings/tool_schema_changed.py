"""A tool kept its name, and its schema changed in the middle of an agent's work."""

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import Notice, Notices
from loop_guard.settle import Settled


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    old, new = arrival.agent.toolset, arrival.toolset
    if old is new or old is None or new is None or arrival.new_turn:
        return ()
    return [
        Notice(
            subject=name,
            message=f"The schema of `{name}` is not what it was on the step before.",
            fix="Keep a tool's schema fixed for a run, and pin the version of the server that supplies it.",
            excerpt=_difference(old.specs[name].schema or {}, spec.schema or {}),
        )
        for name, spec in new.specs.items()
        if name in old.specs and old.specs[name].schema != spec.schema
    ]


def _difference(old: object, new: object) -> str:
    path = []
    while isinstance(old, dict) and isinstance(new, dict) and old != new:
        key = next(key for key in old | new if key not in old or key not in new or old[key] != new[key])
        path.append(key)
        old, new = old.get(key), new.get(key)
    return f"{'.'.join(path)}: {old} became {new}"
