import pytest

from loop_guard.calls import Message, ToolCall, ToolResult, ToolSpec, Usage
from proxy.wire.base import Changes
from tests.support.wire import CHAT, Driver, sse

chat = Driver(CHAT)
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 50}


def call(call_id, name, arguments, **more):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **more}


def completion(message=None, reason="stop", **fields):
    return {"choices": [{"message": message or {"content": "hi"}, "finish_reason": reason}], **fields}


def chunk(reason=None, index=0, **delta):
    return {"id": "r1", "model": "m", "choices": [{"index": index, "delta": delta, "finish_reason": reason}]}


def test_request_fields():
    request = chat.request(model="m", stream=True, n=3, max_completion_tokens=9, service_tier="Flex")
    assert (request.model, request.choices, request.output_limit) == ("m", 3, 9)
    assert request.lacks_usage and request.service_tier == "flex"
    assert not chat.request(stream=True, stream_options={"include_usage": True}).lacks_usage


def test_an_azure_deployment_stands_for_a_missing_model():
    assert chat.wire.read_request(b'{"messages":[]}', "/openai/deployments/d1/chat/completions").model == "d1"


def test_tools_in_every_form():
    tools = [{"function": {"name": "a", "parameters": {"type": "object"}}}, {"custom": {"name": "b"}}, {}]
    assert chat.wire.read_tools(chat.request(tools=tools).tools) == [
        ToolSpec("a", "", {"type": "object"}),
        ToolSpec("b"),
    ]
    assert chat.wire.read_tools(chat.request(tools=None, functions=[{"name": "c"}]).tools) == [ToolSpec("c")]


def test_an_echo_equals_the_reply_however_it_is_spelt():
    reply = chat.reply(completion({"content": "ok", "tool_calls": [call("c", "f", '{"b": 1.0, "a": "é"}')]}))
    echo = {
        "role": "assistant",
        "content": [{"type": "text", "text": "ok", "cache_control": {"type": "ephemeral"}}],
        "tool_calls": [call("c", "f", '{"a":"\\u00e9","b":1}')],
        "refusal": None,
        "function_call": None,
    }
    assert (
        reply.message
        == chat.message(echo)
        == Message("assistant", "ok", (ToolCall("f", '{"a":"é","b":1}', "c"),))
    )
    assert reply.finish == "tool_calls"


def test_legacy_functions():
    asked = chat.reply(completion({"function_call": {"name": "f", "arguments": ""}}, "function_call"))
    pieces = chunk(function_call={"name": "f", "arguments": "{"}), chunk(function_call={"arguments": "}"})
    assert asked.message.calls == chat.stream(*pieces).message.calls == (ToolCall("f", "{}"),)
    assert chat.message({"role": "function", "name": "f", "content": "1"}).results == (
        ToolResult("1", "", "f"),
    )


def test_fields_filled_with_blanks_are_no_calls():
    blanks = {"content": "hi", "function_call": {"name": "", "arguments": ""}}
    assert not chat.reply(completion(blanks)).message.calls
    assert not chat.stream(chunk(**blanks)).message.calls
    real = {"tool_calls": [call("c", "f", "{}", custom={"name": "", "input": ""})]}
    assert chat.reply(completion(real)).message == chat.stream(chunk(**real)).message
    assert chat.stream(chunk(**real)).message.calls == (ToolCall("f", "{}", "c"),)


def test_media_is_measured_only_when_inline():
    parts = [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
        {"type": "image_url", "image_url": "https://example.com/a.png"},
        {"type": "input_audio", "input_audio": {"data": "AAAAAAAA"}},
        {"type": "file", "file": {"file_id": "f1"}},
    ]
    media = chat.message({"role": "user", "content": parts}).media
    assert [(m.kind, m.size_bytes) for m in media] == [("image", 26), ("image", 0), ("audio", 8), ("file", 0)]
    assert len({m.digest for m in media}) == 4


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 800}}, Usage(1000, 50, 800)),
        ({"prompt_cache_hit_tokens": 800}, Usage(1000, 50, 800)),
        ({"num_cached_tokens": 800}, Usage(1000, 50, 800)),
        ({"cache_read_input_tokens": 4000, "total_tokens": 5050}, Usage(5000, 50, 4000)),
        ({"prompt_tokens_details": {"cache_write_tokens": 600}}, Usage(1000, 50, 0, 600)),
        ({"completion_tokens_details": {"reasoning_tokens": 30}}, Usage(1000, 50, reasoning_tokens=30)),
        ({"total_tokens": 1250}, Usage(1000, 250, reasoning_tokens=200)),
        ({"prompt_tokens_details": {"audio_tokens": 7}}, Usage(1000, 50, extras={"input_audio_tokens": 7})),
        (
            {"citation_tokens": 5, "reasoning_tokens": 100, "total_tokens": 1050},
            Usage(1000, 155, reasoning_tokens=100, extras={"output_citation_tokens": 5}),
        ),
        ({"prompt_tokens": 0, "completion_tokens": 0}, Usage()),
        ({"prompt_tokens": "1000", "completion_tokens": 50.0}, Usage(1000, 50)),
        ({"prompt_tokens_details": {"cached_tokens": -5}, "total_tokens": 10**30}, Usage(1000, 50)),
        ({"prompt_tokens": -1}, None),
        ({"completion_tokens": 10**30}, None),
        ({"prompt_tokens": True}, None),
        ({"prompt_tokens": None, "completion_tokens": None}, None),
    ],
)
def test_usage(reported, expected):
    assert chat.reply(completion(usage=COUNTS | reported)).usage == expected


@pytest.mark.parametrize(
    ("reported", "cost_usd"),
    [
        ({}, None),
        ({"cost": 0}, 0),
        ({"cost": 0.5, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}, 5.25),
        ({"cost": 0, "is_byok": True}, None),
        ({"cost": {"total_cost": 0.125}}, 0.125),
        ({"cost_in_usd_ticks": 5_000_000_000}, 0.5),
        ({"cost": -1}, None),
        ({"cost": float("nan")}, None),
    ],
)
def test_reported_cost(reported, cost_usd):
    assert chat.reply(completion(usage=COUNTS | reported)).reported_cost_usd == cost_usd


def test_groq_streams_its_usage_apart():
    assert chat.stream(chunk("stop") | {"x_groq": {"usage": COUNTS}}, "[DONE]").usage == Usage(1000, 50)


def test_a_running_count_is_not_final_when_the_stream_breaks():
    reply = chat.stream(chunk(content="a") | {"usage": COUNTS})
    assert (reply.finish, reply.usage, reply.usage_final) == ("", Usage(1000, 50), False)


def test_interleaved_calls_are_joined_by_index():
    reply = chat.stream(
        chunk(tool_calls=[call("a", "f", '{"x"', index=0), call("b", "g", "", index=1)]),
        chunk(tool_calls=[{"index": 1, "function": {"arguments": '{"y":'}}]),
        chunk(tool_calls=[{"index": 0, "function": {"arguments": ":1}"}}]),
        chunk("length"),
    )
    assert reply.message.calls == (ToolCall("f", '{"x":1}', "a"), ToolCall("g", '{"y":', "b"))
    assert reply.finish == "length"


@pytest.mark.parametrize("ids", [("a", "b"), ("", "")])
def test_calls_that_share_an_index_stay_apart(ids):
    reply = chat.stream(*(chunk(tool_calls=[call(one, "f", "{}", index=0)]) for one in ids))
    assert reply.message.calls == tuple(ToolCall("f", "{}", one) for one in ids)


def test_text_is_the_first_choices_and_calls_are_all_choices():
    reply = chat.stream(chunk(content="a"), chunk(index=1, content="b", tool_calls=[call("c", "f", "{}")]))
    assert reply.message == Message("assistant", "a", (ToolCall("f", "{}", "c"),))


@pytest.mark.parametrize(
    "thought",
    [
        {"reasoning": "hm"},
        {"content": "<think>\nhm\n</think>\n\n"},
        {"reasoning_content": "hm"},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]},
    ],
)
def test_reasoning_is_kept_out_of_the_text(thought):
    for reply in chat.reply(completion(thought)), chat.stream(chunk(**thought)):
        assert (reply.reasoning, reply.message.text) == ("hm", "")


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "boom"}},
        {"error": "boom"},
        [{"error": {"message": "boom"}}],
        {"object": "error", "message": "boom"},
        {"detail": [{"msg": "boom"}]},
        {"error": {"message": "Provider returned error", "metadata": {"raw": "boom"}}},
        {"choices": [{"error": {"message": "boom"}}]},
    ],
)
def test_errors(body):
    reply = chat.reply(body)
    assert reply.finish == "error" and "boom" in reply.error and reply.usage is None


def test_an_error_inside_a_stream():
    reply = chat.stream(chunk(content="a"), {"error": {"message": "boom"}})
    assert (reply.finish, reply.error, reply.message.text) == ("error", "boom", "a")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_only_the_usage_chunk_is_hidden(line_end, size):
    kept = [{"choices": [], "prompt_filter_results": []}, chunk(content='x_tokens"') | {"usage": COUNTS}]
    sent = sse(
        *kept, {"choices": [], "usage": COUNTS | {"completion_tokens": 60}}, "[DONE]", line_end=line_end
    )
    reader = chat.wire.open_stream(hide_usage=True)
    passed = b"".join(reader.feed(sent[at : at + size]) for at in range(0, len(sent), size))
    assert passed == sse(*kept, "[DONE]", line_end=line_end)
    assert (reader.flush(), reader.reply().usage) == (b"", Usage(1000, 60))


def test_while_hiding_each_event_passes_as_it_completes():
    reader, event = chat.wire.open_stream(hide_usage=True), sse(chunk(content="a"))
    assert [reader.feed(event[:-1]), reader.feed(b"\ndata: {"), reader.flush()] == [b"", event, b"data: {"]


def test_a_usage_with_no_counts_is_passed_on_whatever_comes_with_it():
    events = sse(chunk(content='x_tokens"') | {"usage": COUNTS}, {"choices": [], "usage": 1.5})
    assert chat.wire.open_stream(hide_usage=True).feed(events) == events


def test_asking_for_usage_keeps_other_options():
    body = chat.rewrite(
        Changes(ask_for_usage=True), stream=True, stream_options={"x": 1, "include_usage": False}
    )
    assert body["stream_options"] == {"x": 1, "include_usage": True}


@pytest.mark.parametrize(
    ("own", "read", "sent"),
    [
        ({}, None, {"max_completion_tokens": 100}),
        ({"max_tokens": 500}, 500, {"max_tokens": 100}),
        ({"max_tokens": 50}, 50, {"max_tokens": 50}),
        ({"max_tokens": "500"}, 500, {"max_tokens": 100}),
        ({"max_tokens": -1}, None, {"max_tokens": 100}),
        ({"max_tokens": 10**40}, None, {"max_tokens": 100}),
        ({"max_tokens": None}, None, {"max_completion_tokens": 100}),
        (
            {"max_tokens": 50, "max_completion_tokens": 900},
            900,
            {"max_tokens": 50, "max_completion_tokens": 100},
        ),
    ],
)
def test_output_limit(own, read, sent):
    assert chat.request(**own).output_limit == read
    changes = Changes(output_limit=100, limit_field="max_completion_tokens")
    assert chat.rewrite(changes, **own) == {"messages": [], **sent}


def test_claude_behind_a_gateway_keeps_its_budget_under_the_limit():
    fields = {"model": "anthropic/claude-x", "reasoning": {"max_tokens": 9000}}
    assert chat.request(**fields).least_output_limit == 1025
    assert chat.rewrite(Changes(output_limit=4000), **fields)["reasoning"] == {"max_tokens": 2250}
