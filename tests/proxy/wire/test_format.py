"""Whatever JSON comes in, a format raises nothing but `UnreadableError` and reports no nonsense."""

import ast
import json
import os
import random
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import proxy.wire
from loop_guard.calls import OWN_TEXT, Hosted, Message, Reply, Splice, ToolSpec
from proxy.wire.base import Changes, UnreadableError
from tests.support.wire import HISTORY_KEYS, Driver, encode

EXAMPLES = int(os.environ.get("LOOP_GUARD_FUZZ_EXAMPLES", "40"))
PATHS = [*HISTORY_KEYS, "/v1/embeddings", "/v1/models/e:embedContent"]
# The words that the formats look for, so that random documents reach past the first check.
WORDS = sorted(
    {
        node.value
        for file in Path(proxy.wire.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value
    }
)
JUNK = [
    None,
    True,
    -1,
    0,
    3,
    10**30,
    1.5,
    -1e308,
    float("nan"),
    "",
    "x\ud83d",
    "²",
    [],
    {},
    [None],
    [[]],
    [{}],
]
documents = st.recursive(
    st.sampled_from(JUNK) | st.sampled_from(WORDS) | st.integers() | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=6),
)
PARTS = [{"type": "text", "text": "ab"}, {"type": "image", "source": {"data": "A"}}]
CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}
USAGE = {"input_tokens": 9, "output_tokens": 3, "input_tokens_details": {"cached_tokens": 2}, "cost": 1}
ITEM = {"type": "shell_call", "call_id": "c", "action": {"commands": []}, "environment": {"type": "local"}}
CONTENT = {"parts": [{"functionResponse": {"response": {"output": "ab"}}}, {"functionCall": {"args": {}}}]}
SCHEMA = {"type": 6, "properties": {"a": {"enum": ["1"], "type": "INTEGER", "minItems": "1"}}}
HOSTED = [
    {"type": "advisor_1", "model": "m", "max_uses": 2, "max_tokens": 9},
    {"type": "code_interpreter", "container": {"memory_limit": "4g"}, "googleMaps": {}},
    {"type": "image_generation", "model": "m", "quality": "low"},
]
USED = [
    {"type": "image_generation_call", "quality": "low", "svg_usage": USAGE | {"model": "m"}},
    {"type": "code_interpreter_call", "container_id": "c"},
    {"type": "server_tool_use", "name": "code_execution"},
]
GROUNDING = {"groundingChunks": [{"maps": {"uri": "u"}}], "retrievalQueries": ["a"]}
SEEDS = [
    {"messages": [], "contents": [], "tools": HOSTED, "max_tokens": 9, "inference_geo": "us"},
    {"output": USED, "content": USED, "usage": USAGE, "tool_usage": {"image_gen": USAGE}},
    {"candidates": [{"groundingMetadata": GROUNDING, "finishReason": 1}]},
    {"role": "tool", "content": PARTS, "tool_call_id": "c"},
    {
        "role": "user",
        "content": [{"type": "tool_result", "content": PARTS}, {"type": "search_result", "content": PARTS}],
    },
    {"type": "shell_call_output", "output": [{"stdout": "ab", "outcome": {"exit_code": 1}}]},
    {
        "choices": [
            {"index": 0, "delta": {"tool_calls": [CALL]}, "message": {"content": PARTS, "tool_calls": [CALL]}}
        ]
    },
    {
        "choices": [{"finish_reason": "stop"}],
        "usage": {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 20},
    },
    {"content": PARTS, "stop_reason": "end_turn", "usage": USAGE | {"iterations": [USAGE, USAGE]}},
    {"type": "message_start", "message": {"content": PARTS, "usage": USAGE}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
    {"type": "response.completed", "response": {"status": "completed", "output": [ITEM], "usage": USAGE}},
    {"candidates": [{"content": CONTENT, "finishReason": 1}], "usageMetadata": {"promptTokenCount": 9}},
    {
        "messages": [],
        "input": "a",
        "max_tokens": 9,
        "fallbacks": [{"thinking": {"budget_tokens": 2000}}],
        "stream": True,
    },
    {"contents": [CONTENT], "generationConfig": {"maxOutputTokens": 9}},
    {"functionDeclarations": [{"name": "f", "parameters": SCHEMA}]},
    CONTENT,
]


def damaged(value, rng):
    if rng.random() < 0.08:
        return rng.choice(JUNK if rng.random() < 0.8 else WORDS)
    if isinstance(value, dict):
        return {key: damaged(inner, rng) for key, inner in value.items()}
    return [damaged(inner, rng) for inner in value] if isinstance(value, list) else value


def assert_typed(value, kind):
    """Encoding also fails on a lone surrogate."""
    msgspec.json.decode(msgspec.json.encode(value), type=kind)


def assert_survives(driver, document):
    wire, body = driver.wire, encode(document)
    assert_typed(wire.read_message(body), Message)
    assert_typed(wire.read_system(body), str)
    assert_typed(wire.read_tools(body), list[ToolSpec])
    assert_typed(wire.read_tools(wire.tools_in_prompt(body, body)), list[ToolSpec])
    assert_typed(wire.has_unlisted_tools(body), bool)
    json.loads(wire.edit_item(body, {index: [Splice(1, 3, "…")] for index in (OWN_TEXT, 0, 5)}))
    reader = wire.open_stream(hide_usage=True)
    reader.feed(b"data: %b\n\n" % body * 2)
    for reply in wire.read_reply(body), reader.reply():
        assert_typed(reply, Reply)
        if usage := reply.usage:
            assert 0 <= usage.reasoning_tokens <= usage.output_tokens < 2**40
            assert 0 <= usage.cache_read_tokens + usage.cache_write_tokens <= usage.input_tokens < 2**40
    try:
        request = wire.read_request(body, driver.path)
    except UnreadableError:
        return
    assert_typed(wire.read_hosted(request), Hosted)
    sent = wire.rewrite(request, Changes(items=request.items, output_limit=5, ask_for_usage=True))
    again = wire.read_request(sent, driver.path)
    assert list(map(bytes, again.items)) == list(map(bytes, request.items))
    assert request.kind == "embed" or again.output_limit <= 5


@settings(derandomize=True, max_examples=EXAMPLES, deadline=None, database=None)
@given(documents)
def test_arbitrary_json(document):
    for path in PATHS:
        assert_survives(Driver(path), document)


@pytest.mark.parametrize("path", PATHS)
def test_real_shapes_with_junk_in_any_place(path):
    rng = random.Random(7)
    for seed in SEEDS * EXAMPLES:
        assert_survives(Driver(path), damaged(seed, rng))
