"""Our errors and heartbeats, as the providers' own SDKs read them."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import openai
import pytest
from google import genai

from tests.support.wire import ANTHROPIC, CHAT, GEMINI, RESPONSES, Driver, sse

ASK = [{"role": "user", "content": "hi"}]
ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)
SAID = {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "ok"}]}
STREAMS = {
    CHAT: [
        {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "ok"}}]},
        "[DONE]",
    ],
    RESPONSES: [
        {"type": "response.created", "response": {"id": "r1", "output": []}},
        {"type": "response.completed", "response": {"id": "r1", "output": [SAID]}},
    ],
    ANTHROPIC: [
        {"type": "message_start", "message": {"content": [], "usage": {}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "ok"}},
        {"type": "message_stop"},
    ],
    GEMINI: [{"candidates": [{"content": {"parts": [{"text": "ok"}]}}]}],
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        status, body = self.server.answer
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if status == 200 else "application/json")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def stream_text():
    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    gpt, claude = openai.OpenAI(base_url=url, api_key="k"), anthropic.Anthropic(base_url=url, api_key="k")
    google = genai.Client(api_key="k", vertexai=False, http_options={"base_url": url})

    def read(path, status, body):
        server.answer = status, body
        if path == GEMINI:
            return "".join(
                part.text for part in google.models.generate_content_stream(model="m", contents="hi")
            )
        if path == ANTHROPIC:
            with claude.messages.stream(model="m", max_tokens=9, messages=ASK) as stream:
                return stream.get_final_text()
        if path == RESPONSES:
            with gpt.responses.stream(model="m", input="hi") as stream:
                return stream.get_final_response().output_text
        with gpt.chat.completions.stream(model="m", messages=ASK) as stream:
            return stream.get_final_completion().choices[0].message.content

    yield read
    server.shutdown()
    server.server_close()


def heartbeats(path):
    driver = Driver(path)
    beats = [(True, ""), (True, "r1"), (False, "r1")]
    return b"".join(driver.wire.heartbeat(driver.request(), *beat) for beat in beats)


@pytest.mark.parametrize("path", STREAMS)
def test_heartbeats_are_ignored(stream_text, path):
    assert stream_text(path, 200, heartbeats(path) + sse(*STREAMS[path])) == "ok"


@pytest.mark.parametrize("path", STREAMS)
def test_an_error_body_raises_with_our_message(stream_text, path):
    body = Driver(path).wire.error_body(403, "max_steps", "too many steps")
    with pytest.raises(ERRORS, match=r"403.*too many steps"):
        stream_text(path, 403, body)
    assert Driver(path).reply(body).error == "too many steps"


@pytest.mark.parametrize("path", STREAMS)
def test_an_error_event_raises_with_our_message(stream_text, path):
    event = Driver(path).wire.error_event(403, "max_steps", "too many steps")
    with pytest.raises(ERRORS, match="too many steps"):
        stream_text(path, 200, heartbeats(path) + event)
    reader = Driver(path).wire.open_stream(hide_usage=False)
    reader.feed(event)
    assert reader.done and reader.reply().error == "too many steps"
