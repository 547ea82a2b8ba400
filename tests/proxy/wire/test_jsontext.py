import json

import pytest

from proxy.wire.base import Changes, UnreadableError
from tests.support.wire import CHAT, HISTORY_KEYS, Driver

chat = Driver(CHAT)
ODD_TEXTS = [
    (rb"a\ud83d b", "a\ufffd b"),
    (rb"\udc00\ud83d\ude42", "\ufffd🙂"),
    (rb"\\ud83d NaN", "\\ud83d NaN"),
    (b"\xff\xc3\xa9", "\ufffdé"),
    (rb"\u0000", "\x00"),
]


@pytest.mark.parametrize(("written", "text"), ODD_TEXTS)
@pytest.mark.parametrize("start", [b"{", b"\xef\xbb\xbf {", b'{"temperature":NaN,', b'{"n":1e999,'])
def test_odd_bodies_are_read_and_keep_their_bytes(written, text, start):
    item = b'{ "role" : "user", "content": "%b" }' % written
    request = chat.request(start + b'"model":"m","user":"%b","messages":[%b , 1]}\n' % (written, item))
    assert (request.model, chat.wire.read_message(request.items[0]).text) == ("m", text)
    sent = chat.wire.rewrite(request, Changes(items=[request.items[0], b"2"], output_limit=9))
    assert sent.endswith(b'"user":"%b","messages":[%b,2],"max_tokens":9}' % (written, item))


@pytest.mark.parametrize("path", HISTORY_KEYS)
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not JSON"),
        (b'{"a":"secret', "not JSON"),
        (b"{} {}", "not JSON"),
        (b'["secret"]', "not an object"),
        (b'{"a":' + b"[" * 200_000 + b"]" * 200_000 + b"}", "nested too deeply"),
    ],
    ids=["empty", "cut", "two", "list", "deep"],
)
def test_an_unreadable_body_names_its_cause_and_no_content(path, body, cause):
    with pytest.raises(UnreadableError, match=cause) as raised:
        Driver(path).request(body)
    assert "secret" not in str(raised.value)
    assert Driver(path).reply(body).usage is None


def test_a_repeated_or_escaped_key_leaves_no_higher_limit():
    request = chat.request(rb'{"max_tokens":9000,"messages":[],"max_\u0074okens":8000}')
    sent = json.loads(chat.wire.rewrite(request, Changes(output_limit=9)), object_pairs_hook=list)
    assert (request.output_limit, sent) == (8000, [("max_tokens", 9), ("messages", [])])


def test_no_change_is_the_same_bytes():
    body = b'{ "messages" : [ ] }'
    assert chat.wire.rewrite(chat.request(body), Changes()) is body
