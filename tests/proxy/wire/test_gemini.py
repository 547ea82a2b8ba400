import pytest

from loop_guard.calls import Message, ToolCall, ToolResult, Usage
from proxy.wire.base import Changes
from tests.support.wire import GEMINI, Driver, sse

gemini = Driver(GEMINI)
COUNTS = {"promptTokenCount": 100, "candidatesTokenCount": 10}


def chunk(*parts, usage=None, **candidate):
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, **candidate}],
        "usageMetadata": usage,
    }


def test_the_path_names_the_model_and_the_stream():
    vertex = Driver("/v1/projects/p/locations/l/publishers/google/models/gemini-x:streamGenerateContent")
    request = vertex.request(
        {
            "contents": {"parts": {"text": "hi"}},
            "system_instruction": {"parts": [{"text": "be brief"}]},
            "generation_config": {"max_output_tokens": "70", "candidate_count": 2},
        }
    )
    assert (request.model, request.stream, request.output_limit, request.choices) == ("gemini-x", True, 70, 2)
    assert vertex.wire.read_system(request.system) == "be brief"
    assert vertex.wire.read_message(request.items[0]) == Message("user", "hi")


def test_an_echo_in_snake_case_equals_the_reply():
    call = {"name": "f", "args": {"n": 2.0}}
    reply = gemini.reply(chunk({"text": "hm", "thought": True}, {"functionCall": call}, finishReason="STOP"))
    echo = {
        "role": "model",
        "parts": [{"function_call": call | {"args": {"n": 2}}, "thought_signature": "s"}],
    }
    assert reply.message == gemini.message(echo) == Message("assistant", calls=(ToolCall("f", '{"n":2}'),))
    assert (reply.reasoning, reply.finish) == ("hm", "tool_calls")


@pytest.mark.parametrize(
    ("response", "text", "failed"),
    [
        ({"output": "a\n"}, "a\n", False),
        ({"error": "no"}, "no", True),
        ({"b": 1, "a": 2}, '{"a":2,"b":1}', False),
    ],
)
def test_results(response, text, failed):
    entry = {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": response}}]}
    assert gemini.message(entry) == Message("tool", results=(ToolResult(text, "", "f", failed),))


def test_thoughts_and_tool_prompts_are_added():
    usage = COUNTS | {"thoughtsTokenCount": 490, "toolUsePromptTokenCount": 50, "cachedContentTokenCount": 60}
    assert gemini.reply(chunk(usage=usage)).usage == Usage(150, 500, 60, reasoning_tokens=490)


def test_integer_enums_and_modalities():
    details = {
        "promptTokensDetails": [{"modality": 4, "tokenCount": 30}, {"modality": 1, "tokenCount": 70}],
        "cacheTokensDetails": [{"modality": "AUDIO", "tokenCount": 20}],
        "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 9}],
        "trafficType": "ON_DEMAND_FLEX",
    }
    reply = gemini.reply(chunk(usage=COUNTS | details, finishReason=2))
    assert reply.usage.extras == {
        "input_audio_tokens": 30,
        "cache_audio_read_tokens": 20,
        "output_image_tokens": 9,
    }
    assert (reply.finish, reply.finish_reason, reply.service_tier) == ("length", "MAX_TOKENS", "flex")


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3-pro", 2)])
def test_grounding(model, searches):
    grounded = chunk(usage=COUNTS, groundingMetadata={"webSearchQueries": ["a", "b", ""]})
    assert gemini.reply(grounded | {"modelVersion": model}).tool_uses == {"web_searches": searches}


def test_a_blocked_prompt_and_a_malformed_call():
    assert gemini.reply({"promptFeedback": {"blockReason": "OTHER"}}).finish == "filtered"
    assert gemini.reply(chunk(finishReason="MALFORMED_FUNCTION_CALL")).finish == "error"


def test_a_stream_is_not_done_before_its_counts():
    reader = gemini.wire.open_stream(hide_usage=False)
    reader.feed(sse(chunk({"text": "a"}, usage={"trafficType": 1}, finishReason="STOP")))
    assert not reader.done
    reader.feed(sse({"usageMetadata": COUNTS}))
    assert reader.done and reader.reply().usage == Usage(100, 10)


def test_counts_from_before_the_end_are_not_final():
    reader = gemini.wire.open_stream(hide_usage=False)
    reader.feed(sse(chunk({"text": "a"}, usage={"promptTokenCount": 100})))
    reader.feed(sse(chunk({"text": "b"}, finishReason="STOP")))
    assert not reader.done and not reader.reply().usage_final
    reader.feed(sse({"usageMetadata": COUNTS}))
    assert reader.done and reader.reply().usage_final and reader.reply().usage == Usage(100, 10)


def test_counts_that_only_an_empty_end_follows_are_final():
    reader = gemini.wire.open_stream(hide_usage=False)
    reader.feed(
        sse(chunk({"text": "a"}, usage=COUNTS), chunk({"thoughtSignature": "s"}, finishReason="STOP"))
    )
    assert reader.reply().usage_final


def test_every_spelling_of_the_limit_is_lowered():
    own = {
        "generationConfig": None,
        "generation_config": {"max_output_tokens": 900, "maxOutputTokens": 800, "x": 1},
    }
    assert gemini.rewrite(Changes(output_limit=100), **own) == {
        "contents": [],
        "generationConfig": {"maxOutputTokens": 100},
        "generation_config": {"max_output_tokens": 100, "maxOutputTokens": 100, "x": 1},
    }


def test_the_schema_dialect_becomes_json_schema():
    properties = {
        "user_name": {"type": "STRING", "nullable": True, "max_length": "9", "format": "enum"},
        "type": {"type_": 5, "items": {"type": "INTEGER", "enum": ["1", "2"]}},
        "either": {"any_of": [{"ref": "#/defs/flag"}]},
    }
    dialect = {
        "type": "OBJECT",
        "properties": properties,
        "required": ["type"],
        "defs": {"flag": {"type": 4}},
    }
    functions = [{"name": "a", "parameters": dialect}, {"name": "b", "parametersJsonSchema": {"const": 1}}]
    tools = gemini.wire.read_tools(gemini.request(tools={"function_declarations": functions}).tools)
    assert tools[0].schema == {
        "type": "object",
        "required": ["type"],
        "properties": {
            "user_name": {"anyOf": [{"type": "string", "maxLength": 9}, {"type": "null"}]},
            "type": {"type": "array", "items": {"type": "integer", "enum": [1, 2]}},
            "either": {"anyOf": [{"$ref": "#/$defs/flag"}]},
        },
        "$defs": {"flag": {"type": "boolean"}},
    }
    assert tools[1].schema == {"const": 1}
