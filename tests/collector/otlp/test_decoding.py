import gzip
import json
from functools import reduce

import pytest

from collector.otlp import decoding
from collector.otlp.decoding import JSON, PROTOBUF, RequestError, read_request
from tests.support.otlp import encoded, pairs, request, span

both = pytest.mark.parametrize("media_type", [JSON, PROTOBUF])


def read(body, media_type, coding=""):
    return list(read_request(body, media_type, coding))


def refused(body, media_type, coding=""):
    with pytest.raises(RequestError) as caught:
        read(body, media_type, coding)
    return caught.value.status, str(caught.value)


def test_json_with_hex_ids_and_integers_as_strings_is_the_same_as_protobuf():
    attributes = {"n": 2**62, "f": 0.5, "b": False, "s": "é", "list": [1, "a"], "map": {"k": {"j": 1}}}
    events = [{"name": "exception", "attributes": pairs({"exception.type": "Boom"})}]
    body = request(span(0xAB, "work", attributes, 1, status={"code": 2, "message": "no"}, events=events))
    [from_json] = read(encoded(body, JSON), JSON)
    assert [from_json] == read(gzip.compress(encoded(body, PROTOBUF)), PROTOBUF, "gzip")
    assert (from_json.span_id, from_json.attributes, from_json.failed) == (
        "00000000000000ab",
        attributes,
        True,
    )
    assert from_json.events == [("exception", {"exception.type": "Boom"})]


def test_json_may_have_upper_case_ids_plain_numbers_nulls_and_unknown_fields():
    given = span(1, spanId="00000000000000AB", startTimeUnixNano=5, status=None, events=None, later={"a": 1})
    given["attributes"] = [{"key": "n", "value": {"intValue": 7}}, {"key": "none", "value": {}}]
    [got] = read(encoded(request(given), JSON), JSON)
    assert (got.span_id, got.start_ns, got.attributes) == ("00000000000000ab", 5, {"n": 7, "none": None})


def test_bad_utf8_in_protobuf_costs_only_its_own_characters():
    body = encoded(request(span(1, "naXe"), span(2)), PROTOBUF).replace(b"naXe", b"na\xffe")
    assert [item.name for item in read(body, PROTOBUF)] == ["na\ufffde", "work"]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b'{"resourceSpans": 3}', b'{"resourceSpans": ["a"]}', b"[" * 100_000]
    + [
        json.dumps(request(span(1) | wrong)).encode()
        for wrong in ({"name": 3}, {"spanId": 7}, {"attributes": {"a": 1}}, {"endTimeUnixNano": "soon"})
    ],
    ids=lambda body: str(len(body)),
)
def test_json_of_another_shape_is_a_bad_request(body):
    assert refused(body, JSON)[0] == 400


def test_broken_protobuf_and_gzip_are_bad_requests_and_other_types_are_unsupported():
    whole = encoded(request(span(1)), PROTOBUF)
    assert refused(whole[:-3], PROTOBUF)[0] == 400
    assert refused(gzip.compress(whole)[:-5], PROTOBUF, "gzip") == (400, "The body is not whole, valid gzip.")
    assert refused(whole, "text/plain")[0] == refused(whole, PROTOBUF, "br")[0] == 415


def test_a_body_that_inflates_past_the_limit_is_refused():
    status, message = refused(gzip.compress(bytes(decoding.MAX_BYTES + 1), 1), PROTOBUF, "gzip")
    assert status == 413 and "16 MiB" in message


@both
def test_nesting_is_taken_up_to_its_limit(media_type):
    def nested(depth):
        return encoded(request(span(1, "a", {"k": reduce(lambda x, _: [x], range(depth), 1)})), media_type)

    assert len(read(nested(decoding.MAX_DEPTH), media_type)) == 1
    assert "nested" in refused(nested(decoding.MAX_DEPTH + 1), media_type)[1]


@both
def test_spans_and_values_are_counted(media_type, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_SPANS", 2)
    monkeypatch.setattr(decoding, "MAX_VALUES", 50)
    assert len(read(encoded(request(span(1), span(2)), media_type), media_type)) == 2
    assert "2 spans" in refused(encoded(request(span(1), span(2), span(3)), media_type), media_type)[1]
    assert "50 values" in refused(encoded(request(span(1, "a", {"k": [1] * 51})), media_type), media_type)[1]
