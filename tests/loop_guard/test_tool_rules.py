import json

import pytest

from loop_guard.calls import ToolCall
from loop_guard.config.parse import ConfigError, parse
from loop_guard.tool_rules import enforced, rule_on


def policy(tools):
    return parse(f"[defaults.tools]\n{tools}", "test").defaults


def action(rules, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, separators=(",", ":"))
    ruling = rule_on(rules, [ToolCall(name, text)], ())
    return ruling.action if ruling else "allow"


def test_the_most_specific_name_decides():
    rules = policy('"*".action = "deny"\n"git_*".action = "approve"\ngit_log.action = "allow"')
    names = ("git_log", "git_push", "rm", "")
    assert [action(rules, name, {}) for name in names] == ["allow", "approve", "deny", "deny"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"command": "rm -rf /"}, "deny"),
        ({"command": "rm\t-rf /"}, "deny"),
        ('{"command":"\\u0072m -rf /"}', "deny"),
        ({"steps": [{"argv": ["rm", "-rf", "/"]}]}, "deny"),
        ({"argv": ["sh", "-c", "rm -rf /"]}, "deny"),
        ("rm -rf /", "deny"),
        ({"command": "echo rm -rf"}, "allow"),
        ({}, "allow"),
    ],
)
def test_a_pattern_sees_through_escapes_nesting_and_lists_of_words(arguments, expected):
    assert (
        action(policy(r"bash = { action = 'deny', arguments = '^rm\s+-rf' }"), "bash", arguments) == expected
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"command": "ls -l", "timeout": 5}, "allow"),
        ({"command": ["ls", "-l"]}, "allow"),
        ({"command": "rm -r x", "note": "ls"}, "deny"),
        ({"command": ["rm", "ls"]}, "deny"),
        ({"timeout": 5}, "deny"),
    ],
)
def test_one_harmless_text_does_not_vouch_for_the_others(arguments, expected):
    rules = policy("'*'.action = 'deny'\nbash = { action = 'allow', arguments = '^ls( -l)?$' }")
    assert action(rules, "bash", arguments) == expected


def test_a_pattern_that_would_backtrack_without_end_gets_its_answer():
    rules = policy("bash = { action = 'deny', arguments = '^(a+)+$' }")
    assert [action(rules, "bash", "a" * 100_000 + end) for end in ("!", "")] == ["allow", "deny"]


def test_a_pattern_that_needs_backtracking_is_refused_at_load(capfd):
    with pytest.raises(ConfigError, match=r"line 2.*no look-around"):
        policy("bash = { action = 'deny', arguments = '^(?!ls)' }")
    assert capfd.readouterr().err == ""


def test_the_person_is_shown_every_call_that_needs_approval_for_either_reason():
    rules = policy(
        "pay.action = 'approve'\nmail.labels = ['private', 'untrusted']\nsend.labels = ['outbound']"
    )
    calls = [ToolCall(name, "{}") for name in ("look", "pay", "send")]
    assert [call.name for call in rule_on(rules, calls, ["mail"]).calls] == ["pay", "send"]
    assert [call.name for call in rule_on(rules, calls, ["look"]).calls] == ["pay"]


def test_a_reason_stays_short_whatever_the_model_calls():
    calls = [ToolCall(f"{number}{'x' * 1000}", "{}") for number in range(1000)]
    reason = rule_on(policy("'*'.action = 'deny'"), calls, ()).reason
    assert len(reason) < 600 and "995 more" in reason


def test_keys_that_can_withhold_nothing_leave_replies_streaming():
    assert not enforced(policy("a = { action = 'allow', labels = ['private'], max_result_chars = 9 }"))
    assert enforced(policy("a.labels = ['outbound']"))


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ({"crm": "deny"}, "deny"),
        ({"cr*": "deny"}, "deny"),
        ({"crm.get": "approve"}, "approve"),
        ({"billing": "deny", "billing.get": "deny"}, "allow"),
        ({"crm": "deny", "get": "allow"}, "deny"),
        ({"c*": "deny", "get": "allow"}, "deny"),
        ({"crm.*": "approve", "get": "allow"}, "approve"),
        ({"crm": "allow", "g*": "deny"}, "deny"),
        ({"crm": "allow", "crm.g*": "deny"}, "deny"),
        ({"crm": "deny", "get": "deny", "crm.get": "allow"}, "allow"),
        ({"*et": "deny", "get": "allow"}, "allow"),
        ({"*": "deny"}, "deny"),
        ({"*": "deny", "get": "allow"}, "allow"),
        ({"*": "deny", "crm": "allow"}, "allow"),
    ],
)
def test_a_tool_in_a_group_is_ruled_by_each_of_its_names(rules, expected):
    written = policy("\n".join(f"'{name}'.action = '{does}'" for name, does in rules.items()))
    ruling = rule_on(written, [ToolCall("get", "{}", group="crm")], ())
    assert (ruling.action if ruling else "allow") == expected
    assert ruling is None or "`crm.get`" in ruling.reason
