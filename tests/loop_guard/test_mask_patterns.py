import json

import pytest
from msgspec import json as messages

from loop_guard.calls import Message, ToolCall, ToolResult
from loop_guard.mask_patterns import Patterns


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        (r"\bACME-\d+", "né ACME-12.", "né [masked]."),
        (r"\bACME-\d+", json.dumps({"a": "x\nACME-12"}), '{"a":"x\\n[masked]"}'),
        (r"\d{16}", '{"card": 4111111111111111, "n": 1}', '{"card":"[masked]","n":1}'),
        (r'"pin": ?\d+', '{"pin": 1234}', '"{[masked]}"'),
        (r"x*", "axb", "a[masked]b"),
        (r"absent", '{ "as":  "it was" }', '{ "as":  "it was" }'),
        (r"ACME", "[" * 5000 + '"ACME"' + "]" * 5000, "[" * 5000 + '"[masked]"' + "]" * 5000),
    ],
    ids=range(7),
)
def test_matches_are_masked_and_json_stays_json(pattern, text, expected):
    assert Patterns((pattern,)).in_text(text) == expected


def test_a_pattern_cannot_touch_a_messages_own_structure():
    message = Message("tool", "a text", (ToolCall("text", '{"a":"text"}'),), (ToolResult('say "text"'),))
    clean = messages.decode(Patterns(("text|role|tool",)).in_message(messages.encode(message)), type=Message)
    calls, results = (ToolCall("text", '{"a":"[masked]"}'),), (ToolResult('say "[masked]"'),)
    assert clean == Message("tool", "a [masked]", calls, results)
