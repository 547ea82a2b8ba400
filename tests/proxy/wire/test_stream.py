import json
import random
import tracemalloc

import pytest

from loop_guard.calls import Usage
from proxy.wire import framing
from proxy.wire.encoding import TooLargeError
from tests.support.wire import ANTHROPIC, CHAT, GEMINI, RESPONSES, Driver, sse

TEXT = 'é🙂\u2028\x85 \n\ndata: [DONE]\n\n {"type":"message_stop"} "error" "response" "finishReason": }] \\'
WORDS = ["a", TEXT, "[DONE]", "error", "response", "message_stop", "finishReason"]
COUNTS = {"input_tokens": 7, "output_tokens": 3}
GEMINI_END = {
    "candidates": [{"finishReason": "STOP"}],
    "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3},
}
STREAMS = {
    CHAT: [
        {"choices": [{"delta": {"role": "assistant", "content": ""}}]},
        *({"choices": [{"delta": {"content": word}}]} for word in WORDS),
        {"choices": [{"finish_reason": "stop"}]},
        {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}},
        "[DONE]",
    ],
    RESPONSES: [
        {"type": "response.created", "response": {"status": "in_progress"}},
        *({"type": "response.output_text.delta", "delta": word} for word in WORDS),
        {"type": "response.completed", "response": {"status": "completed", "usage": COUNTS}},
    ],
    ANTHROPIC: [
        {"type": "message_start", "message": {}},
        *({"type": "content_block_delta", "delta": {"type": "text_delta", "text": word}} for word in WORDS),
        {"type": "message_delta", "usage": COUNTS},
        {"type": "message_stop"},
    ],
    GEMINI: [{}, *({"candidates": [{"content": {"parts": [{"text": word}]}}]} for word in WORDS), GEMINI_END],
}


def open_stream(path, hide_usage=False):
    return Driver(path).wire.open_stream(hide_usage)


def assert_read_however_split(path, body):
    rng = random.Random(1)
    for cuts in [[], range(len(body)), *(sorted(rng.choices(range(len(body)), k=9)) for _ in range(10))]:
        reader = open_stream(path)
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            assert reader.feed(body[start:end]) == body[start:end]
        assert reader.done and reader.flush() == b""
        reply = reader.reply()
        assert (reply.message.text, reply.usage, reply.finish) == ("".join(WORDS), Usage(7, 3), "stop")


@pytest.mark.parametrize("path", STREAMS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_events_are_read_however_they_are_split(path, line_end):
    assert_read_however_split(path, b"\xef\xbb\xbf" + sse(*STREAMS[path], line_end=line_end))


def test_a_json_array_is_read_however_it_is_split():
    assert_read_however_split(GEMINI, json.dumps(STREAMS[GEMINI], indent=1, ensure_ascii=False).encode())


def test_a_plain_reply_to_a_request_for_a_stream():
    body = {"content": [{"type": "text", "text": word} for word in WORDS], "usage": COUNTS}
    assert_read_however_split(ANTHROPIC, b"\n " + json.dumps(body, indent=1).encode())


@pytest.mark.parametrize("path", STREAMS)
@pytest.mark.parametrize("size", [1, 10_000])
def test_started_and_done_are_on_time(path, size):
    reader, seen = open_stream(path), []
    for event in map(sse, STREAMS[path]):
        for at in range(0, len(event), size):
            reader.feed(event[at : at + size])
        seen.append((reader.started, reader.done))
    assert seen == [(False, False), *[(True, False)] * (len(seen) - 2), (True, True)]


def test_comments_several_data_lines_and_a_missing_last_line_end():
    reader = open_stream(CHAT)
    reader.feed(
        b': wait\n\nid: 1\ndata:{"choices":\ndata: [{"delta":{"content":"a"}}]}\n\ndata: junk\n\ndata: [DONE]'
    )
    reader.flush()
    assert reader.done and reader.reply().message.text == "a"


@pytest.mark.parametrize("start", [b"data: ", b'[{"a":"'])
def test_an_event_has_a_size_limit(monkeypatch, start):
    monkeypatch.setattr(framing, "MAX_EVENT_BYTES", 1000)
    reader = open_stream(GEMINI)
    reader.feed(start + b"x" * 900)
    with pytest.raises(TooLargeError, match="1,000 bytes"):
        reader.feed(b"x" * 200)


def test_events_that_say_nothing_are_not_kept():
    reader, filler = open_stream(CHAT), sse({"choices": [], "padding": "x" * 2000})
    reader.feed(sse(*STREAMS[CHAT][:2]))
    tracemalloc.start()
    for _ in range(2000):
        reader.feed(filler)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 500_000
