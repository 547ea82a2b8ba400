"""Tool rules: whether the calls in a reply may reach the agent, must wait for a person, or may not."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from msgspec import Struct

from loop_guard.calls import Message, ToolCall
from loop_guard.config.schema import Policy, ToolPolicy
from loop_guard.text_actions import find_actions
from loop_guard.toolsets import parse_arguments


class Ruling(Struct):
    action: Literal["approve", "deny"]
    calls: tuple[ToolCall, ...]
    """Those that the ruling is about."""
    reason: str


def has_rules(policy: Policy) -> bool:
    return any(rules.action in ("approve", "deny") or "outbound" in rules.labels for _, rules in policy.tools)


def calls_in(reply: Message) -> Sequence[ToolCall]:
    """Both kinds: we cannot know that an agent will not run what is written in the text."""
    return (*reply.calls, *find_actions(reply.text))


def rule_on(policy: Policy, calls: Sequence[ToolCall], used_before: Iterable[str]) -> Ruling | None:
    """`used_before` names the tools that the run has called so far."""
    actions = [_action(policy, call) for call in calls]
    if denied := tuple(call for call, action in zip(calls, actions, strict=True) if action == "deny"):
        return Ruling("deny", denied, f"The model called {_names(denied)}, which the policy denies.")
    if held := tuple(call for call, action in zip(calls, actions, strict=True) if action == "approve"):
        return Ruling("approve", held, f"The model called {_names(held)}, which needs approval.")
    if outbound := tuple(call for call in calls if _labelled(policy, [call.name], "outbound")):
        used = sorted(used_before)
        private, untrusted = _labelled(policy, used, "private"), _labelled(policy, used, "untrusted")
        if private and untrusted:
            reason = (
                f"The model called {_names(outbound)}, which sends data out, after the run read private data "
                f"(`{private}`) and untrusted content (`{untrusted}`)."
            )
            return Ruling("approve", outbound, reason)
    return None


def _action(policy: Policy, call: ToolCall) -> str | None:
    return next((r.action for r in policy.rules_for(call.name) if r.action and _applies(r, call)), None)


def _applies(rules: ToolPolicy, call: ToolCall) -> bool:
    """The pattern is tried on the JSON and on each text in it, so that escapes hide nothing."""
    if rules.arguments is None:
        return True
    pattern, pending = re.compile(rules.arguments), list[Any]([call.arguments, parse_arguments(call)])
    while pending:
        value = pending.pop()
        if isinstance(value, str) and pattern.search(value):
            return True
        if isinstance(value, list):
            # A command as a list of words reads as it would be typed.
            pending += [*value, " ".join(word for word in value if isinstance(word, str))]
        elif isinstance(value, dict):
            pending += value.values()
    return False


def _labelled(policy: Policy, tools: Iterable[str], label: str) -> str:
    return next((tool for tool in tools if any(label in r.labels for r in policy.rules_for(tool))), "")


def _names(calls: Sequence[ToolCall]) -> str:
    return ", ".join(f"`{name}`" for name in dict.fromkeys(call.name for call in calls))
