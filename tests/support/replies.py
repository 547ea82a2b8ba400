"""A scripted turn, worded as each provider would, whole or as the events of a stream."""

import json
import os
from dataclasses import dataclass, field


def new_id(prefix):
    return prefix + os.urandom(12).hex()


@dataclass
class Turn:
    text: str = ""
    calls: list = field(default_factory=list)
    """(name, arguments) pairs. On Responses a name can be `namespace/name`, and text is a free-form call."""
    input_tokens: int = 100
    output_tokens: int = 20
    cut: bool = False
    """The reply ran into its output limit."""


def chat(turn, request):
    calls = [
        {
            "id": new_id("call_"),
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for name, arguments in turn.calls
    ]
    finish = "length" if turn.cut else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": turn.input_tokens, "completion_tokens": turn.output_tokens}
    usage["total_tokens"] = turn.input_tokens + turn.output_tokens
    head = {"id": new_id("chatcmpl-"), "created": 1, "model": request.get("model", "")}
    message = {"role": "assistant", "content": turn.text or None} | ({"tool_calls": calls} if calls else {})
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in halves(turn.text))]
    for index, call in enumerate(calls):
        function = call["function"]
        deltas.append({"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
            for piece in halves(function["arguments"])
        ]
    chunks = [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (request.get("stream_options") or {}).get("include_usage"):
        chunks.append(head | {"choices": [], "usage": usage})
    return whole, [*map(data, chunks), b"data: [DONE]\n\n"]


def responses(turn, request):
    items, events = [], []
    if turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        items.append({"type": "message", "id": new_id("msg_"), "role": "assistant", "content": [part]})
    for name, arguments in turn.calls:
        ids = {"id": new_id("fc_"), "call_id": new_id("call_")}
        namespace, _, name = name.rpartition("/")
        ids |= {"namespace": namespace} if namespace else {}
        if isinstance(arguments, str):
            items.append({"type": "custom_tool_call", "name": name, "input": arguments, **ids})
        else:
            items.append({"type": "function_call", "name": name, "arguments": json.dumps(arguments), **ids})
    for index, item in enumerate(items):
        at, is_text = {"output_index": index, "item_id": item["id"]}, item["type"] == "message"
        begun = item | {"status": "in_progress"} | ({"content": []} if is_text else {"arguments": ""})
        item["status"] = "completed"
        events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
        if is_text:
            at["content_index"] = 0
            events.append(
                {"type": "response.content_part.added", **at, "part": item["content"][0] | {"text": ""}}
            )
        kind = "response.output_text.delta" if is_text else "response.function_call_arguments.delta"
        events += [
            {"type": kind, **at, "delta": p}
            for p in halves(turn.text if is_text else item.get("arguments", ""))
        ]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {
        "input_tokens": turn.input_tokens,
        "output_tokens": turn.output_tokens,
        "total_tokens": turn.input_tokens + turn.output_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    begun = {"id": new_id("resp_"), "object": "response", "created_at": 1, "model": request.get("model", "")}
    begun |= {
        "status": "in_progress",
        "output": [],
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
    whole = begun | {"status": "incomplete" if turn.cut else "completed", "output": items, "usage": usage}
    if turn.cut:
        whole["incomplete_details"] = {"reason": "max_output_tokens"}
    events = [{"type": "response.created", "response": begun}, *events]
    events.append({"type": f"response.{whole['status']}", "response": whole})
    return whole, [named(event | {"sequence_number": n}) for n, event in enumerate(events)]


def anthropic(turn, request):
    blocks = [{"type": "text", "text": turn.text}] if turn.text else []
    blocks += [{"type": "tool_use", "id": new_id("toolu_"), "name": n, "input": a} for n, a in turn.calls]
    stop = {"stop_reason": "max_tokens" if turn.cut else "tool_use" if turn.calls else "end_turn"}
    begun = {"id": new_id("msg_"), "type": "message", "role": "assistant", "model": request.get("model", "")}
    begun |= {"content": [], "stop_reason": None, "stop_sequence": None}
    begun["usage"] = {"input_tokens": turn.input_tokens, "output_tokens": 1}
    whole = (
        begun | stop | {"content": blocks, "usage": begun["usage"] | {"output_tokens": turn.output_tokens}}
    )
    events = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in halves(block["text"])]
        else:
            pieces = halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": turn.output_tokens}})
    return whole, [*map(named, events), named({"type": "message_stop"})]


def gemini(turn, request):
    def chunk(parts, **end):
        usage = {"promptTokenCount": turn.input_tokens} | (
            {"candidatesTokenCount": turn.output_tokens} if end else {}
        )
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **end}], "usageMetadata": usage}

    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in turn.calls]
    finish = "MAX_TOKENS" if turn.cut else "STOP"
    whole = chunk([{"text": turn.text}] * bool(turn.text) + calls, finishReason=finish)
    chunks = [
        *(chunk([{"text": piece}]) for piece in halves(turn.text)),
        chunk(calls or [{"text": ""}], finishReason=finish),
    ]
    return whole, list(map(data, chunks))


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def data(payload):
    return b"data: " + json.dumps(payload, ensure_ascii=False).encode() + b"\n\n"


def named(event):
    return f"event: {event['type']}\n".encode() + data(event)


WORDINGS = {"chat": chat, "responses": responses, "anthropic": anthropic, "gemini": gemini}
APIS = tuple(WORDINGS)
