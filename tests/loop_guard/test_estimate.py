import base64
import json
import random

import pytest

from loop_guard.calls import Media, Message, ToolCall, ToolResult
from loop_guard.estimate import message_tokens, request_tokens, text_tokens
from loop_guard.history import stored_form
from proxy.wire import endpoint
from tests.support.wire import ANTHROPIC, CHAT, GEMINI, RESPONSES, Driver

PROSE = "The customer wrote that the parcel had not arrived, so we looked up the order and sent another. "
dice = random.Random(0)
SAMPLES = {
    "prose": PROSE * 20,
    "hex": dice.randbytes(1000).hex(),
    "base64": base64.b64encode(dice.randbytes(1500)).decode(),
    "numbers": "\n".join(f"{n},{dice.random() * 1000:.3f},{dice.randrange(99)}" for n in range(150)),
    "code": "def total(rows: list[Row]) -> int:\n    return sum(r.size[0] * 2 for r in rows if r.id != -1)\n"
    * 20,
    "json": json.dumps([{"id": dice.randrange(10**6), "ok": True, "tags": ["a", "b"]} for _ in range(40)]),
    "chinese": "我们今天下午在会议室讨论了新的项目计划。如果预算不够就需要推迟发布时间。" * 20,
    "japanese": "注文した商品がまだ届いていないため、配送状況を確認していただけますか。" * 20,
    "korean": "어제 주문한 상품이 아직 도착하지 않았습니다. 배송 상태를 확인해 주세요. " * 20,
    "emoji": "".join(chr(dice.randrange(0x1F600, 0x1F640)) for _ in range(300)),
    "nul": "\0" * 2000,
}
# By OpenAI's o200k, and the highest of o200k, cl100k and Mistral's Tekken.
COUNTS = {
    "prose": (401, 401),
    "hex": (1124, 1804),
    "base64": (1360, 1518),
    "numbers": (1199, 2102),
    "code": (660, 660),
    "json": (881, 1038),
    "chinese": (420, 700),
    "japanese": (440, 700),
    "korean": (401, 700),
    "emoji": (556, 1192),
    "nul": (1000, 2000),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_safe_side_is_above_real_tokenizers_but_not_far(kind):
    assert 1 <= message_tokens(Message("user", SAMPLES[kind])) / COUNTS[kind][1] <= 1.6


@pytest.mark.parametrize("kind", SAMPLES)
def test_the_best_guess_is_near(kind):
    assert 0.7 <= text_tokens(SAMPLES[kind]) / COUNTS[kind][0] <= 1.45


def test_a_long_text_is_judged_by_all_its_parts():
    text = SAMPLES["prose"] * 50 + SAMPLES["hex"] * 50
    assert message_tokens(Message("user", text)) >= 50 * (COUNTS["prose"][1] + COUNTS["hex"][1])


@pytest.mark.parametrize("size", [0, 1, 255, 256, 257, 512, 513, 2048, 2049, 40_000])
def test_no_text_counts_for_less_than_a_token_in_four_bytes(size):
    assert message_tokens(Message("user", " " * size)) > size / 4
    assert text_tokens("7" * size) == pytest.approx(size * 0.35, abs=1)


def test_calls_and_results_count_like_text():
    text = SAMPLES["json"]
    plain = message_tokens(Message("user", text))
    assert message_tokens(Message("assistant", calls=(ToolCall("f", text),))) > plain
    assert message_tokens(Message("tool", results=(ToolResult(text),))) > plain


def test_an_image_counts_the_same_whatever_its_bytes():
    small, large = (message_tokens(Message("user", media=(Media("image", n, ""),))) for n in (100, 10**7))
    assert 1000 < small == large < 10_000


def whole(**fields):
    wire = endpoint("POST", "/v1/messages", "").wire
    body = {"model": "m", "messages": [{"role": "user", "content": "hi"}]} | fields
    request = wire.read_request(json.dumps(body).encode(), "/v1/messages")
    return request_tokens(request, map(wire.read_message, request.items))


LONG = SAMPLES["prose"]


@pytest.mark.parametrize(
    "fields",
    [
        {"system": LONG},
        {"tools": [{"name": "f", "description": LONG, "input_schema": {}}]},
        {"output_config": {"format": {"schema": {"description": LONG}}}},
        {"messages": [{"role": "assistant", "content": [{"type": "thinking", "thinking": LONG}]}]},
    ],
    ids=["system", "tools", "schema", "thinking"],
)
def test_every_part_of_a_request_counts(fields):
    assert whole(**fields) - whole() >= COUNTS["prose"][1]


def test_an_inline_image_in_a_request_is_not_counted_as_text():
    image = {"type": "image", "source": {"type": "base64", "data": "QUJD" * 250_000}}
    assert whole(messages=[{"role": "user", "content": [image]}]) < 10_000


def with_file(path, data, encode=base64.b64encode):
    data = encode(data).decode()
    part = {
        CHAT: {"type": "file", "file": {"file_data": data}},
        RESPONSES: {"type": "input_file", "file_data": f"data:application/octet-stream;base64,{data}"},
        ANTHROPIC: {"type": "document", "source": {"type": "base64", "data": data}},
        GEMINI: {"inlineData": {"mimeType": "text/csv", "data": data}},
    }[path]
    return Driver(path).message({"role": "user", "parts" if path == GEMINI else "content": [part]})


@pytest.mark.parametrize("path", [CHAT, RESPONSES, ANTHROPIC, GEMINI])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
@pytest.mark.parametrize("kind", ["numbers", "chinese"])
def test_an_inline_text_file_counts_as_its_text(path, encode, kind):
    message = with_file(path, (SAMPLES["prose"] * 100 + SAMPLES[kind] * 100).encode(), encode)
    assert 1 <= message_tokens(message) / (100 * (COUNTS["prose"][1] + COUNTS[kind][1])) <= 1.6
    assert len(message.media[0].text_sample) < 13_000 and len(stored_form(message)[1]) < 120


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_a_text_file_need_not_be_utf_8(encoding):
    data = f"année\n{SAMPLES['numbers'] * 20}".encode(encoding)
    assert message_tokens(with_file(GEMINI, data, base64.urlsafe_b64encode)) > 20 * COUNTS["numbers"][1]


@pytest.mark.parametrize(
    "data", [b"%PDF-1.4\n" + b"0 obj\n" * 25_000, dice.randbytes(150_000)], ids=["pdf", "zip"]
)
def test_other_files_count_by_their_size(data):
    assert message_tokens(with_file(CHAT, data)) == pytest.approx(14_000, abs=20)
