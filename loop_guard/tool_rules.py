"""Tool rules: whether the calls in a reply may reach the agent, must wait for a person, or may not."""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, Literal

import re2
from msgspec import Struct

from loop_guard.arrival import Arrival
from loop_guard.calls import Message, ToolCall
from loop_guard.config.schema import Policy, ToolPolicy
from loop_guard.text_actions import possible_actions
from loop_guard.toolsets import NOT_JSON, parse_arguments

NAMES_TOLD = 5
NAME_CHARS = 80
_BY_STRICTNESS = ("allow", "approve", "deny")


class Ruling(Struct):
    action: Literal["approve", "deny"]
    calls: tuple[ToolCall, ...]
    """Those that the ruling is about."""
    reason: str

    @property
    def subject(self) -> str:
        return _name(self.calls[0].full_name)


def has_rules(policy: Policy) -> bool:
    return any(rules.action in ("approve", "deny") or "outbound" in rules.labels for _, rules in policy.tools)


def enforced(policy: Policy) -> bool:
    return bool(policy.tools) and policy.mode == "enforce" and has_rules(policy)


def rule_on_reply(arrival: Arrival, reply: Message, step: int) -> Ruling | None:
    """`step` is the reply's own, or zero if it is none."""
    return rule_on(arrival.policy, _calls_in(arrival, reply), _used_before(arrival, step))


def rule_on(policy: Policy, calls: Sequence[ToolCall], used_before: Iterable[str]) -> Ruling | None:
    """`used_before` names the tools that the run has called so far. It is read only when it matters."""
    actions = [(call, _action(policy, call)) for call in calls]
    if denied := tuple(call for call, action in actions if action == "deny"):
        return Ruling("deny", denied, f"The model called {names(denied)}, which the policy denies.")
    held = [call for call, action in actions if action == "approve"]
    reasons = [f"The model called {names(held)}, which needs approval."] if held else []
    if outbound := [(call, action) for call, action in actions if _labelled(policy, call.names, "outbound")]:
        used = sorted(set(used_before))
        private, untrusted = _labelled(policy, used, "private"), _labelled(policy, used, "untrusted")
        if private and untrusted:
            held += [call for call, action in outbound if action != "approve"]
            reasons.append(
                f"The model called {names(call for call, _ in outbound)}, which sends data out, after the "
                f"run read private data (`{private}`) and untrusted content (`{untrusted}`)."
            )
    return Ruling("approve", tuple(held), " ".join(reasons)) if held else None


def note_groups(tools_used: dict[str, int], calls: Iterable[ToolCall], step: int) -> None:
    """A step's record has only the tools' own names, and a label can be on their groups."""
    for call in calls:
        if call.group:
            for name in call.names:
                tools_used.setdefault(name, step)


def names(calls: Iterable[ToolCall]) -> str:
    """For a message. The model chose them, so they are bounded."""
    distinct = list(dict.fromkeys(_name(call.full_name) for call in calls))
    more = f" and {len(distinct) - NAMES_TOLD:,} more" if len(distinct) > NAMES_TOLD else ""
    return ", ".join(f"`{name}`" for name in distinct[:NAMES_TOLD]) + more


def _name(tool: str) -> str:
    return tool[:NAME_CHARS] or "(no name)"


def _calls_in(arrival: Arrival, reply: Message) -> list[ToolCall]:
    """An agent with declared tools may fall back on the text, but only for a tool that it has.

    Once it has called one properly, code in a fence is advice to its reader.
    """
    declared = arrival.toolset.by_name if arrival.toolset and not arrival.agent.acts_in_text else None
    advises = declared and any(tip.result_keys for tip in arrival.agent.tips)
    possible = possible_actions(reply.text, code_too=not advises)
    in_text = [call for call in possible if not declared or call.name in declared]
    return [*reply.calls, *in_text]


def _used_before(arrival: Arrival, step: int) -> Iterator[str]:
    """The history counts too, since it may have begun elsewhere."""
    used, offered = arrival.run.tools_used, arrival.toolset.by_name if arrival.toolset else {}
    for name, first in used.items():
        if not step or first < step:
            yield name
            specs = offered.get(name, ())
            if not any(spec.full_name in used for spec in specs):  # a reloaded run has lost the groups
                yield from (known for spec in specs for known in (spec.group, spec.full_name))
    for entry in range(len(arrival.history.keys)):
        message = arrival.history.message(entry)
        yield from (result.name for result in message.results if result.name)
        if message.role == "assistant":
            yield from (name for call in _calls_in(arrival, message) for name in call.names)


def _action(policy: Policy, call: ToolCall) -> str | None:
    if call.group:
        return _action_in_group(policy, call)
    return next((r.action for r in policy.rules_for(call.name) if r.action and _applies(r, call)), None)


def _action_in_group(policy: Policy, call: ToolCall) -> str | None:
    """Each of the tool's names gets its most specific rule, and the strictest of those decides,
    so that an allow on one name is no way around a deny on another."""
    found: dict[str, str] = {}
    for pattern, rules in policy.tools:
        matched = [name for name in call.names if fnmatchcase(name, pattern)]
        if not (matched and rules.action and _applies(rules, call)):
            continue
        if pattern == call.full_name:
            return rules.action
        if pattern == "*":  # it is for the tools that no other rule covers
            return max(found.values(), key=_BY_STRICTNESS.index, default=rules.action)
        # A glob such as `*_file` fits the full name too, but it is about the part that it fits.
        for name in [part for part in matched if part != call.full_name] or matched:
            found.setdefault(name, rules.action)
    return max(found.values(), key=_BY_STRICTNESS.index, default=None)


def _applies(rules: ToolPolicy, call: ToolCall) -> bool:
    """The pattern is tried on the JSON and on the texts in it, so that escapes hide nothing.

    To allow, all of those texts must match: a harmless note beside a command must not vouch for it.
    """
    if rules.arguments is None:
        return True
    search, allows = re2.compile(rules.arguments).search, rules.action == "allow"
    if search(call.arguments):
        return True
    found = [bool(search(text)) for text in set(_texts(parse_arguments(call), words_too=not allows))]
    return any(found) and (all(found) or not allows)


def _texts(arguments: Any, words_too: bool) -> Iterator[str]:
    pending = [] if arguments is NOT_JSON else [arguments]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, list):
            if words := [item for item in value if isinstance(item, str)]:
                yield " ".join(words)  # a command as a list of words reads as it would be typed
            pending += [item for item in value if words_too or not isinstance(item, str)]


def _labelled(policy: Policy, tools: Iterable[str], label: str) -> str:
    having = (tool for tool in tools if any(label in rules.labels for rules in policy.rules_for(tool)))
    return next(map(_name, having), "")
