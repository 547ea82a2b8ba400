"""CPU time of each wire format's work, in microseconds: `python benchmarks/wire.py`."""

import json
import time
from pathlib import Path

from proxy.wire import endpoint
from proxy.wire.base import Changes
from proxy.wire.clients import identify

SOURCE = Path(json.__file__).with_name("decoder.py").read_text()
"""A tool result with the quotes and line ends that real ones have."""
ARGUMENTS = {"path": "src/app.py"}
EVENTS = 200


def chat(text):
    call = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": json.dumps(ARGUMENTS)}}
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    head = {"id": "r1", "object": "chat.completion", "created": 1, "model": "m"}
    usage = {"usage": {"prompt_tokens": 900, "completion_tokens": 40, "total_tokens": 940}}
    reply = head | {"choices": [{"index": 0, "message": asked, "finish_reason": "tool_calls"}]} | usage
    event = head | {"choices": [{"index": 0, "delta": {"content": " word"}, "finish_reason": None}]}
    return "messages", [asked, {"role": "tool", "tool_call_id": "c1", "content": text}], reply, event


def responses(text):
    call = {"type": "function_call", "call_id": "c1", "name": "read", "arguments": json.dumps(ARGUMENTS)}
    usage = {"input_tokens": 900, "output_tokens": 40, "total_tokens": 940}
    reply = {"id": "r1", "model": "m", "status": "completed", "output": [call], "usage": usage}
    event = {"type": "response.output_text.delta", "item_id": "m1", "output_index": 0, "delta": " word"}
    return "input", [call, {"type": "function_call_output", "call_id": "c1", "output": text}], reply, event


def anthropic(text):
    asked = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c1", "name": "read", "input": ARGUMENTS}],
    }
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": text}]}
    reply = asked | {
        "id": "r1",
        "stop_reason": "tool_use",
        "usage": {"input_tokens": 900, "output_tokens": 40},
    }
    event = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " word"}}
    return "messages", [asked, result], reply, event


def gemini(text):
    asked = {"role": "model", "parts": [{"functionCall": {"name": "read", "args": ARGUMENTS}}]}
    result = {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"output": text}}}]}
    usage = {"usageMetadata": {"promptTokenCount": 900, "candidatesTokenCount": 40}, "modelVersion": "m"}
    reply = {"candidates": [{"content": asked, "finishReason": "STOP"}]} | usage
    event = {"candidates": [{"content": {"role": "model", "parts": [{"text": " word"}]}}]} | usage
    return "contents", [asked, result], reply, event


FORMATS = {
    "/v1/chat/completions": chat,
    "/v1/responses": responses,
    "/v1/messages": anthropic,
    "/v1beta/models/m:generateContent": gemini,
}


def cpu_us(work, times):
    """The best of several rounds, which is the one that other programs disturbed least."""
    rounds = []
    for _ in range(7):
        start = time.process_time()
        for _ in range(times):
            work()
        rounds.append((time.process_time() - start) / times * 1e6)
    return min(rounds)


def measure(path, shapes):
    wire = endpoint("POST", path, "").wire
    key, step, reply, event = shapes(SOURCE[:3700])
    body, large = (json.dumps({"model": "m", key: step * steps}).encode() for steps in (25, 500))
    broken = body.replace(b"JSON", rb"\ud83d", 1)
    result, reply = json.dumps(step[1]).encode(), json.dumps(reply).encode()
    chunk = b"data: %b\n\n" % json.dumps(event).encode()
    request = wire.read_request(large, path)

    def stream():
        reader = wire.open_stream(hide_usage=False)
        for _ in range(EVENTS):
            reader.feed(chunk)
        reader.reply()

    changes = Changes(items=request.items, output_limit=1000)
    return {
        "read_request, 100 KB": cpu_us(lambda: wire.read_request(body, path), 200),
        "the same with a lone surrogate": cpu_us(lambda: wire.read_request(broken, path), 20),
        "read_message, 4 KB result": cpu_us(lambda: wire.read_message(result), 1000),
        "read_reply, one tool call": cpu_us(lambda: wire.read_reply(reply), 1000),
        "a stream, per event": cpu_us(stream, 20) / EVENTS,
        "rewrite, 2 MB": cpu_us(lambda: wire.rewrite(request, changes), 5),
    }


def main():
    columns = {shapes.__name__: measure(path, shapes) for path, shapes in FORMATS.items()}
    print(f"{'':32}" + "".join(f"{name:>11}" for name in columns))
    for row in columns["chat"]:
        print(f"{row:32}" + "".join(f"{column[row]:11.1f}" for column in columns.values()))
    headers = {"originator": "codex_exec", "session-id": "s", "x-codex-turn-metadata": '{"turn_id":"t"}'}
    print(f"{'identify, Codex':32}{cpu_us(lambda: identify(headers), 1000):11.1f}")


if __name__ == "__main__":
    main()
