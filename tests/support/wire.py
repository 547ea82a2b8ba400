"""Short ways to drive a wire format in a test."""

import json

from proxy.wire import endpoint

CHAT, RESPONSES, ANTHROPIC = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI = "/v1beta/models/gemini-3-pro:generateContent"
HISTORY_KEYS = {CHAT: "messages", RESPONSES: "input", ANTHROPIC: "messages", GEMINI: "contents"}


def encode(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def sse(*events, line_end="\n"):
    """A string is sent as it is, anything else as JSON, with its `type` as the event's name."""
    lines = []
    for event in events:
        if isinstance(event, dict) and isinstance(event.get("type"), str):
            lines.append(f"event: {json.dumps(event['type'])[1:-1]}")
        lines += ["data: " + (event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)), ""]
    return "".join(line + line_end for line in lines).encode()


class Driver:
    def __init__(self, path):
        self.path = path
        self.wire = endpoint("POST", path, "").wire

    def request(self, body=None, **fields):
        body = {HISTORY_KEYS[self.path]: [], **fields} if body is None else body
        return self.wire.read_request(encode(body), self.path)

    def message(self, entry):
        return self.wire.read_message(encode(entry))

    def reply(self, body):
        return self.wire.read_reply(encode(body))

    def stream(self, *events):
        reader = self.wire.open_stream(hide_usage=False)
        reader.feed(sse(*events))
        reader.flush()
        return reader.reply()

    def edit(self, entry, splices):
        return json.loads(self.wire.edit_item(encode(entry), splices))

    def rewrite(self, changes, **fields):
        return json.loads(self.wire.rewrite(self.request(**fields), changes))
