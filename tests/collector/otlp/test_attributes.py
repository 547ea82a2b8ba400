import json

import pytest

from collector.otlp.attributes import Sorter
from collector.otlp.decoding import JSON, read_request
from tests.support.otlp import encoded, request, span

SECRET = "Zq81hsPl0xk2Vb7Ne5Rt9Yu3"


def sort(attributes):
    [given] = read_request(encoded(request(span(1, "a", attributes)), JSON), JSON, "")
    plain, texts = Sorter(()).sort(given)
    return json.loads(plain), {text.name: text.text for text in texts}


def test_text_under_an_unknown_key_is_content_and_numbers_are_not():
    plain = {"gen_ai.tool.name": "read", "retries": 2, "time_to_first_token": 0.5, "max_tokens": 9}
    assert sort(plain | {"my.note": "hello", "ids": [1, 2]}) == (plain, {"my.note": "hello", "ids": "[1,2]"})


@pytest.mark.parametrize(
    "attributes",
    [
        {"http.request.header.authorization": [f"Bearer {SECRET}"]},
        {"echo": f"bad key {SECRET}", "OPENAI_API_KEY": SECRET},
        {"request": {"headers": {"x-goog-api-key": SECRET}}},
        {"url.full": f"https://example.test/v1?alt=sse&key={SECRET}"},
        {"url.full": f"postgres://me:{SECRET}@example.test/db"},
        {"llm.invocation_parameters": json.dumps({"model": "m", "api_key": SECRET})},
        {"input.value": json.dumps({"body": json.dumps({"accessToken": SECRET})})},
        {"log": f"İİ curl -H 'Authorization: Bearer {SECRET}' -H 'X-Api-Key: {SECRET}'"},
        {"log": f"Authorization: Basic {SECRET}"},
        {"server.address": f"https://me:{SECRET}@example.test"},
    ],
)
def test_a_credential_is_masked(attributes):
    kept = str(sort(attributes))
    assert "[masked]" in kept and SECRET[:6] not in kept and SECRET[-6:] not in kept


def test_an_events_name_is_text_like_any_other():
    events = [{"name": f"GET /?key={SECRET} by ACME-1"}]
    [given] = read_request(encoded(request(span(1, "a", {}, events=events)), JSON), JSON, "")
    [event] = Sorter(()).sort(given)[1]
    assert (event.name, json.loads(event.text)["name"]) == ("event 1", "GET /?key=[masked] by ACME-1")


def test_ordinary_text_is_left_alone():
    text = 'The token: a word. {"max_tokens": "100", "key": "name"} See http://a.test:80/a@b, bearer of news.'
    assert sort({"note": text})[1] == {"note": text}


def test_a_credential_is_found_wherever_it_lies_in_a_long_text():
    for before in range(65_500, 65_545, 3):
        text = f"{'x' * before} Bearer {SECRET} end"
        assert Sorter(()).masked(text) == text.replace(SECRET, "[masked]")
