import pytest

from loop_guard.calls import Message, ToolCall, ToolResult, Usage
from proxy.wire.base import Changes
from tests.support.wire import ANTHROPIC, Driver

anthropic = Driver(ANTHROPIC)
TEXT = {"type": "text", "text": "ok"}
THINKING = {"type": "thinking", "thinking": "hm", "signature": "s"}
CALL = {"type": "tool_use", "id": "t1", "name": "f", "input": {"a": 1}}
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}


def start(**usage):
    return {"type": "message_start", "message": {"id": "m1", "content": [], "usage": usage}}


def block(index, content, *deltas):
    opened = {"type": "content_block_start", "index": index, "content_block": content}
    return [opened, *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)]


def end(**usage):
    return [
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def test_request_fields():
    thread = {"type": "continue", "previous_message_id": "m0"}
    request = anthropic.request(thread=thread, speed="fast", max_tokens=0, system=[TEXT, TEXT])
    assert (request.continues, request.service_tier, request.output_limit) == ("m0", "fast", 0)
    assert anthropic.wire.read_system(request.system) == "okok"
    assert anthropic.request(compaction={"type": "summarize"}).kind == "compact"


def test_the_dearest_cache_write_is_found_wherever_it_is():
    short, long = ({"cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in ("5m", "1h"))
    quoted = {"role": "user", "content": '"cache_control": {"type": "ephemeral", "ttl": "1h"}'}
    assert anthropic.request(messages=[quoted], cache_control=None).cache_write == ""
    assert anthropic.request(messages=[quoted], **short).cache_write == "5m"
    assert anthropic.request(messages=[{"content": [TEXT | short]}], system=[TEXT | long]).cache_write == "1h"


def test_a_reply_its_stream_and_its_echo_are_equal():
    whole = anthropic.reply({"content": [THINKING, SEARCH, TEXT, CALL], "stop_reason": "tool_use"})
    streamed = anthropic.stream(
        start(),
        *block(0, THINKING | {"thinking": ""}, {"type": "thinking_delta", "thinking": "hm"}),
        *block(1, SEARCH, {"type": "input_json_delta", "partial_json": "{}"}),
        *block(2, TEXT | {"text": ""}, *({"type": "text_delta", "text": t} for t in "ok")),
        *block(
            3, CALL | {"input": {}}, *({"type": "input_json_delta", "partial_json": p} for p in '{"a": 1}')
        ),
        *end(),
    )
    echo = anthropic.message({"role": "assistant", "content": [TEXT, CALL | {"cache_control": {}}]})
    assert (
        whole.message
        == streamed.message
        == echo
        == Message("assistant", "ok", (ToolCall("f", '{"a":1}', "t1"),))
    )
    assert whole.reasoning == streamed.reasoning == "hm"


def test_results_with_a_reminder_beside_them_are_still_a_tool_message():
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": [TEXT, image, TEXT], "is_error": True}
    message = anthropic.message({"role": "user", "content": [result, TEXT]})
    assert (message.role, message.text) == ("tool", "ok")
    assert message.results == (ToolResult("okok", "t1", is_error=True),)
    assert [(m.kind, m.size_bytes) for m in message.media] == [("image", 4)]


def test_roles():
    assert anthropic.message({"role": "assistant", "content": [THINKING]}) == Message("reasoning")
    assert anthropic.message({"role": "system", "content": "ok"}) == Message("system", "ok")


def test_a_compaction_names_the_reply_that_made_it():
    summary = {"type": "compaction", "content": "so far"}
    reply = anthropic.stream(
        start(), *block(0, {"type": "compaction"}, summary | {"type": "compaction_delta"}), *end()
    )
    alone = anthropic.message({"role": "assistant", "content": [summary]})
    answered = anthropic.message({"role": "assistant", "content": [summary, TEXT]})
    assert (alone.role, alone.text, answered.role) == ("summary", "so far", "assistant")
    assert reply.message == alone and reply.refs == (alone.ref,) == (answered.ref,)


def test_cache_tokens_are_added_to_the_input():
    usage = {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_input_tokens": 200,
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_5m_input_tokens": 600, "ephemeral_1h_input_tokens": 400},
        "output_tokens_details": {"thinking_tokens": 3},
        "server_tool_use": {"web_search_requests": 2},
        "service_tier": "priority",
    }
    reply = anthropic.reply({"usage": usage})
    assert (reply.usage, reply.tool_uses) == (Usage(1210, 5, 200, 1000, 400, 3), {"web_searches": 2})
    assert reply.service_tier == "priority"
    assert anthropic.reply({"usage": usage | {"speed": "fast"}}).service_tier == "fast"


@pytest.mark.parametrize(
    ("late", "total"), [({}, 25), ({"input_tokens": 4000}, 4000), ({"input_tokens": 0}, 25)]
)
def test_stream_counts_are_running_totals(late, total):
    reply = anthropic.stream(start(input_tokens=25, output_tokens=2), *end(output_tokens=40, **late))
    assert (reply.usage, reply.usage_final) == (Usage(total, 40), True)


def test_an_incomplete_block_is_no_part_of_the_reply():
    half = block(1, CALL | {"input": {}}, {"type": "input_json_delta", "partial_json": '{"a":'})
    stop = {"type": "content_block_stop", "index": 1, "incomplete": True}
    assert anthropic.stream(start(), *block(0, TEXT), *half, stop, *end()).message == Message(
        "assistant", "ok"
    )


def test_a_result_can_fail_by_its_status():
    entry = {"role": "user", "content": [{"type": "tool_result", "status": "failed"}]}
    assert anthropic.message(entry).results[0].is_error


def test_a_broken_stream_knows_its_input_only():
    reply = anthropic.stream(start(input_tokens=25, output_tokens=2), *block(0, TEXT))
    assert (reply.finish, reply.usage.input_tokens, reply.usage_final) == ("", 25, False)


def test_iterations_are_billed_each_by_its_model():
    passes = [
        {"type": "advisor_message", "model": "big", "input_tokens": 300, "output_tokens": 30},
        {"type": "compaction", "input_tokens": 100, "cache_read_input_tokens": 5000, "output_tokens": 4},
        {"type": "message", "input_tokens": 220, "output_tokens": 8},
    ]
    top = {"input_tokens": 220, "output_tokens": 8, "output_tokens_details": {"thinking_tokens": 6}}
    reply = anthropic.reply({"usage": top | {"iterations": passes}})
    assert reply.usage == Usage(5620, 42, 5000, reasoning_tokens=6)
    assert [(model, u.input_tokens, u.reasoning_tokens) for model, u in reply.parts] == [
        ("big", 300, 0),
        ("", 5100, 4),
        ("", 220, 2),
    ]


def test_an_error_inside_a_stream():
    reply = anthropic.stream(start(input_tokens=25), {"type": "error", "error": {"message": "Overloaded"}})
    assert (reply.finish, reply.error, reply.usage_final) == ("error", "Overloaded", False)


@pytest.mark.parametrize(("limit", "budget"), [(9000, 8000), (8000, 2000), (3000, 2000), (1025, 1024)])
def test_the_thinking_budget_stays_under_the_limit(limit, budget):
    fields = {"max_tokens": 128_000, "thinking": {"type": "enabled", "budget_tokens": 8000}}
    body = anthropic.rewrite(Changes(output_limit=limit), **fields)
    assert (body["max_tokens"], body["thinking"]) == (limit, {"type": "enabled", "budget_tokens": budget})
    assert anthropic.request(**fields).least_output_limit == 1025


def test_a_fallback_model_cannot_keep_a_higher_limit():
    fields = {"max_tokens": 50, "fallbacks": [{"model": "a", "max_tokens": 9000}, {"model": "b"}]}
    body = anthropic.rewrite(Changes(output_limit=100), **fields)
    assert anthropic.request(**fields).output_limit == 9000
    assert (body["max_tokens"], body["fallbacks"]) == (
        50,
        [{"model": "a", "max_tokens": 100}, {"model": "b"}],
    )
