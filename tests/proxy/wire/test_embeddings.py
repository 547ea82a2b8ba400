import pytest

from loop_guard.calls import Message, Usage
from proxy.wire.base import Changes
from tests.support.wire import Driver

TEXTS = [{"content": {"parts": [{"text": text}]}} for text in "ab"]
VECTOR = {"values": [0.1, 0.2]}


@pytest.mark.parametrize(
    ("path", "request_body", "reply_body", "usage"),
    [
        (
            "/v1/embeddings",
            {"model": "e", "input": ["a", "b"]},
            {"data": [], "usage": {"prompt_tokens": 2}},
            Usage(2),
        ),
        (
            "/v1/embeddings",
            {"model": "e", "input": "a\nb"},
            {"data": [], "usage": {"total_tokens": 2}},
            Usage(2),
        ),
        ("/v1/models/e:batchEmbedContents", {"requests": TEXTS}, {"embeddings": [VECTOR]}, None),
        (
            "/v1/models/e:embedContent",
            {"model": "models/e", "content": {"parts": [{"text": "a\nb"}]}},
            {"embedding": VECTOR, "usageMetadata": {"promptTokenCount": 2}},
            Usage(2),
        ),
    ],
)
def test_a_batch_is_one_entry_with_its_usage(path, request_body, reply_body, usage):
    driver = Driver(path)
    request, reply = driver.request(request_body), driver.reply(reply_body)
    assert (request.kind, request.model) == ("embed", "e")
    assert [driver.wire.read_message(item) for item in request.items] == [Message("user", "a\nb")]
    assert driver.wire.rewrite(request, Changes(output_limit=5)) == request.body
    assert (reply.finish, reply.usage) == ("stop", usage)


def test_vertex_counts_each_text():
    prediction = {"embeddings": VECTOR | {"statistics": {"token_count": 3.0}}}
    driver = Driver("/v1/publishers/google/models/text-embedding-005:predict")
    assert driver.reply({"predictions": [prediction] * 2}).usage == Usage(6)
