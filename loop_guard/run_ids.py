"""Trace ids, and the limits that a run's own id can carry."""

import hashlib
import random
import re
from functools import lru_cache

from msgspec.structs import replace

from loop_guard.config.schema import Policy

FLAGS = {"run_budget_usd": "--budget", "max_steps": "--max-steps"}
"""The policy keys that a run's id can tighten, and the option of `loop-guard run` that does it."""
_NAMED = "1d5a7e"
"""Marks ids made from a name, so that no `traceparent` can take one before its run begins."""
_PRIVACY_KEYS = ("capture", "sample_rate", "mask_secrets", "mask_patterns")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-")
_LIMIT = re.compile(r"~(?:usd(\d{1,9}(?:\.\d{1,9})?)|steps(\d{1,9}))(?=~|$)")


def _speakable(trace_id: str) -> str:
    # Ids appear in refusals, and smolagents sleeps for minutes on any error that holds "429".
    return trace_id.replace("429", "42a")


def new_trace_id() -> str:
    return _speakable(f"{random.getrandbits(128):032x}")


def new_span_id() -> str:
    return random.getrandbits(64).to_bytes(8).hex()


def named_trace_id(project: str, name: str) -> str:
    """The limits in a name are no part of it, so a part of a run can be given tighter ones."""
    name = _LIMIT.sub("", name) if "~" in name else name
    digest = hashlib.sha256(f"{project}\0{name}".encode(errors="replace")).hexdigest()
    return _speakable(digest[:12] + _NAMED + digest[18:32])


def read_traceparent(header: str) -> tuple[str, str] | None:
    """The trace id and the parent's span id."""
    match = _TRACEPARENT.match(header)
    return (match[1], match[2]) if match else None


def is_named(trace_id: str) -> bool:
    return trace_id[12:18] == _NAMED


def with_limits(name: str, budget_usd: float | None, max_steps: int | None) -> str:
    """A run id that carries limits. They travel with every call, so they need no server's memory."""
    budget = "" if budget_usd is None else f"~usd{budget_usd:.9f}".rstrip("0").rstrip(".")
    return name + budget + ("" if max_steps is None else f"~steps{max_steps}")


def tightened(policy: Policy, run_id: str) -> Policy:
    """The policy under the limits in a run's id, which can only lower it."""
    return _tightened(policy, run_id) if "~" in run_id else policy


@lru_cache(maxsize=256)
def _tightened(policy: Policy, run_id: str) -> Policy:
    limits = _LIMIT.findall(run_id)
    if not limits:
        return policy
    if policy.mode == "observe":  # the project's limits stay unenforced; the run's own must hold
        privacy = {key: getattr(policy, key) for key in _PRIVACY_KEYS}
        policy = Policy(no_progress="warn", max_turn_steps=None, **privacy)
    budgets = [float(usd) for usd, _ in limits if usd] + [policy.run_budget_usd]
    steps = [int(count) for _, count in limits if count] + [policy.max_steps]
    return replace(
        policy,
        run_budget_usd=min((b for b in budgets if b is not None), default=None),
        max_steps=min((s for s in steps if s is not None), default=None),
    )


def own_limit(rule: str, run_id: str) -> float | None:
    """The limit that a run's id puts on that policy key."""
    return getattr(tightened(Policy(), run_id), rule) if rule in FLAGS else None
