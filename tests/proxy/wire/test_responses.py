import pytest

from loop_guard.calls import Message, Splice, ToolCall, ToolResult, Usage
from proxy.wire.base import Changes
from tests.support.wire import RESPONSES, Driver, encode

responses = Driver(RESPONSES)
SAID = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "ok"}],
}
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "f", "arguments": '{"a": 1}'}
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "hm"}]}
COUNTS = {"input_tokens": 100, "output_tokens": 20}


def response(*output, **fields):
    return {"id": "resp_1", "status": "completed", "output": output, "usage": COUNTS, **fields}


def event(kind, **fields):
    return {"type": f"response.{kind}", **fields}


def test_a_string_input_is_a_user_message():
    [item] = responses.request(input="hi").items
    parts = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "hi"}]}
    assert responses.wire.read_message(item) == responses.message(parts) == Message("user", "hi")


def test_history_that_the_provider_keeps():
    assert responses.request({"previous_response_id": "resp_0"}).continues == "resp_0"
    assert responses.request(conversation="c").conversation == "c"
    assert responses.request(conversation={"id": "c"}).conversation == "c"


def test_tools_are_found_in_the_history_and_in_namespaces():
    added = {
        "type": "additional_tools",
        "tools": [{"type": "namespace", "name": "n", "tools": [{"name": "b"}]}],
    }
    found = {"type": "tool_search_output", "execution": "server", "tools": [{"name": "c"}]}
    own = [{"type": "function", "name": "a"}, {"type": "web_search"}, {"type": "tool_search"}]
    request = responses.request(input=[SAID, added, found], tools=own)
    assert [tool.name for tool in responses.wire.read_tools(request.tools)] == ["a", "tool_search", "b", "c"]
    assert [tool.name for tool in responses.wire.read_tools(responses.request(input=[added]).tools)] == ["b"]
    assert responses.message(added) == responses.message(found) == Message("other")


def test_a_configuration_update_adds_tools():
    entries = [{"definition": {"type": "function", "name": "b"}}, {"reference": {"name": "a"}}]
    update = {"type": "configuration_update", "tools": {"add": entries}}
    request = responses.request(input=[update], tools=[{"name": "a"}])
    assert [tool.name for tool in responses.wire.read_tools(request.tools)] == ["a", "b"]
    assert responses.wire.gist(encode(update))
    assert not responses.request(input=[{"type": "configuration_update", "reasoning": {}}]).tools


@pytest.mark.parametrize(
    ("item", "name", "arguments"),
    [
        (CALL, "f", '{"a":1}'),
        ({"type": "custom_tool_call", "name": "exec", "input": '{ "a": 1 }'}, "exec", '{ "a": 1 }'),
        (
            {"type": "shell_call", "action": {"commands": ["ls"], "timeout_ms": None}},
            "shell",
            '{"commands":["ls"]}',
        ),
        ({"type": "local_shell_call", "action": {"command": ["ls"]}}, "local_shell", '{"command":["ls"]}'),
        ({"type": "apply_patch_call", "operation": {"path": "a"}}, "apply_patch", '{"path":"a"}'),
        ({"type": "computer_call", "actions": [{"type": "wait"}]}, "computer", '[{"type":"wait"}]'),
        (
            {"type": "computer_call", "action": {"type": "wait", "x": None}, "actions": [{"text": "rm"}]},
            "computer",
            '{"action":{"type":"wait"},"actions":[{"text":"rm"}]}',
        ),
        (
            {"type": "video_read_call", "execution": "client", "video_id": "v"},
            "video_read",
            '{"video_id":"v"}',
        ),
    ],
)
def test_calls_that_the_client_runs(item, name, arguments):
    item = item | {"call_id": "c1"}
    reply = responses.reply(response(THOUGHT, item))
    assert (
        reply.message
        == responses.message(item)
        == Message("assistant", calls=(ToolCall(name, arguments, "c1"),))
    )
    assert (reply.finish, reply.reasoning) == ("tool_calls", "hm")


def test_the_providers_own_tools_are_no_calls_but_searches_are_billed():
    reply = responses.reply(
        response(
            {"type": "shell_call", "environment": {"type": "container_reference"}},
            {"type": "tool_search_call", "execution": "server"},
            {"type": "mcp_call", "name": "x"},
            {"type": "web_search_call", "action": {"type": "search"}},
            {"type": "web_search_call", "action": {"type": "open_page"}},
            {"type": "file_search_call"},
        )
    )
    assert not reply.message.calls
    assert reply.tool_uses == {"web_searches": 1, "storage_searches": 1}


def test_results():
    ran = [{"stdout": "a", "stderr": "b", "outcome": {"type": "exit", "exit_code": 2}}]
    shell = responses.message({"type": "shell_call_output", "call_id": "c", "output": ran})
    assert shell.results == (ToolResult("ab", "c", is_error=True),)
    shot = {"type": "computer_screenshot", "image_url": "data:image/png;base64,AA"}
    screen = responses.message({"type": "computer_call_output", "call_id": "c", "output": shot})
    assert (screen.results, screen.media[0].size_bytes) == ((ToolResult("", "c"),), 24)


def test_a_video_is_frames_and_sound_and_only_words_in_its_place_are_cut():
    frames = [{"image_url": f"data:image/png;base64,{it}", "timestamp_seconds": 0} for it in ("AA", "BB")]
    output = {"frames": frames, "audio": {"audio_url": "data:audio/wav;base64,CC"}}
    item = {"type": "video_read_call_output", "call_id": "c", "execution": "client", "output": output}
    message, cut = responses.message(item), {0: [Splice(2, 7, "!")]}
    assert message.results == (ToolResult("", "c"),)
    assert [(it.kind, it.size_bytes) for it in message.media] == [("image", 24), ("image", 24), ("audio", 24)]
    assert responses.edit(item, cut) == item
    assert responses.edit(item | {"output": "no file"}, cut)["output"] == "no!"


def test_a_reference_names_an_item_of_a_reply():
    assert responses.reply(response(THOUGHT, SAID)).refs == ("rs_1", "msg_1")
    assert responses.message({"type": "item_reference", "id": "rs_1"}) == Message("reasoning", ref="rs_1")
    assert responses.message({"id": "msg_1"}) == Message("assistant", ref="msg_1")


def test_compaction():
    sealed = {"type": "compaction", "encrypted_content": "xyz"}
    reply = responses.reply(
        {"output": [{"role": "user", "content": "hi"}, sealed | {"id": "cmp_1"}], "usage": COUNTS}
    )
    assert reply.message == responses.message(sealed)
    assert reply.message.role == "summary" and reply.message.ref in reply.refs
    compact = Driver("/v1/responses/compact")
    request = compact.request({"input": []})
    assert request.kind == "compact"
    assert b"max_output" not in compact.wire.rewrite(request, Changes(output_limit=100))


def test_a_background_job_has_no_usage_until_it_ends():
    queued = responses.reply(response(status="queued", usage={"input_tokens": 0, "output_tokens": 0}))
    assert (queued.id, queued.finish, queued.usage) == ("resp_1", "pending", None)


def test_usage_and_an_early_end():
    details = {
        "input_tokens_details": {"cached_tokens": 80},
        "output_tokens_details": {"reasoning_tokens": 15},
    }
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    reply = responses.reply(response(usage=COUNTS | details, service_tier="flex", **cut))
    assert reply.usage == Usage(100, 20, 80, reasoning_tokens=15)
    assert (reply.finish, reply.service_tier) == ("length", "flex")


def test_a_last_event_without_output_loses_nothing():
    items = [
        event("output_item.done", output_index=index, item=item) for index, item in enumerate([SAID, CALL])
    ]
    assert responses.stream(*items, event("completed", response=response())) == responses.reply(
        response(SAID, CALL)
    )


def test_a_broken_stream_keeps_what_came():
    reply = responses.stream(
        event("created", response=response(status="in_progress", usage=None)),
        event("output_text.delta", output_index=0, delta="ok"),
        event("output_item.added", output_index=1, item=CALL | {"arguments": ""}),
        event("function_call_arguments.delta", output_index=1, delta='{"a'),
    )
    assert (reply.id, reply.finish, reply.usage) == ("resp_1", "", None)
    assert reply.message == Message("assistant", "ok", (ToolCall("f", '{"a', "c1"),))
