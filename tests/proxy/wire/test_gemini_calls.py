import json
import re

import pytest

from loop_guard.config.parse import parse
from loop_guard.records import ToolSpan
from loop_guard.tool_rules import rule_on
from tests.support.offline import Offline
from tests.support.wire import GEMINI, Driver, sse

gemini = Driver(GEMINI)
MORE = {"willContinue": True}
END = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 9}}


def text(path, value, **more):
    return {"jsonPath": path, "stringValue": value, **more}


def pieces(*arguments, name="bash"):
    return [{"name": name, **MORE}, *({"partialArgs": [one], **MORE} for one in arguments), {}]


def content(*calls):
    return {"role": "model", "parts": [{"functionCall": call} for call in calls]}


def chunks(calls):
    return [{"candidates": [{"content": content(call)}]} for call in calls]


def read(calls):
    return [(c.name, json.loads(c.arguments)) for c in gemini.stream(*chunks(calls), END).message.calls]


EVERY_KIND = pieces(
    text("$.command", "r", **MORE),
    {"jsonPath": "$.a.b[1].n", "numberValue": 0},
    text("$['command']", "m -rf", **MORE),
    {"jsonPath": "$.command"},
    {"jsonPath": "$.a.b[0]", "boolValue": False},
    {"jsonPath": "$.none", "nullValue": None},
    {"jsonPath": "$.nil", "nullValue": "NULL_VALUE"},
    text('$[\'it\\\'s "a.b"\']["\\u00e9]"]', ""),
)
WHOLE = {"command": "rm -rf", "a": {"b": [False, {"n": 0}]}, "none": None, "nil": None}
WHOLE['it\'s "a.b"'] = {"é]": ""}


def test_pieces_make_one_call():
    assert read(EVERY_KIND) == [("bash", WHOLE)]


def test_an_echo_in_either_spelling_is_the_same_message():
    entry = json.dumps(content(*EVERY_KIND))
    snake = re.sub("(?<=[a-z])[A-Z]", lambda capital: "_" + capital[0].lower(), entry)
    reply = gemini.stream(*chunks(EVERY_KIND), END).message
    assert reply == gemini.message(entry.encode()) == gemini.message(snake.encode())
    assert reply == gemini.message(content({"name": "bash", "args": WHOLE}))


ONE, TWO = pieces(text("$.c", "1")), pieces(text("$.c", "2"))


@pytest.mark.parametrize(
    "calls",
    [
        ONE + TWO,
        ONE[:-1] + TWO,
        [*ONE, {"name": "bash", "args": {"c": "2"}}],
        [ONE[0], {"partialArgs": [text("$.c", "1")]}, {"name": "bash", "partialArgs": [text("$.c", "2")]}],
        [piece | {"name": "bash"} for piece in ONE + TWO],
        [p | {"id": i} for pair in zip(ONE, TWO, strict=True) for p, i in zip(pair, "ab", strict=True)],
        [*ONE[:-1], {"args": {"c": "1"}}, *TWO],
    ],
    ids=["in turn", "no end", "whole", "values at the end", "names repeated", "interleaved", "summed up"],
)
def test_parallel_calls(calls):
    assert read(calls) == [("bash", {"c": "1"}), ("bash", {"c": "2"})]


def test_a_stream_that_breaks_off_has_the_call_so_far():
    reply = gemini.stream(*chunks(EVERY_KIND[:2]))
    assert (reply.finish, [call.arguments for call in reply.message.calls]) == ("", ['{"command":"r"}'])


def test_a_large_index_takes_no_room():
    assert read(pieces(text(f"$.a[{10**17}]", "y"), text("$.a[3]", "x"))) == [("bash", {"a": ["x", "y"]})]


@pytest.mark.parametrize(
    "path",
    [
        *("$.c", "$.c.d", "$.c[0]", "$.list", "$.list.key", "$.n", "$['(unplaced)']"),
        *("", None, "$", "$[0]", "$..c", "$.list[-1]", "$.list[*]", "$['open", "$['\\x']"),
        pytest.param("$" + ".a" * 5000, id="deep"),
        pytest.param(f"$.list[{'9' * 5000}]", id="long index"),
    ],
)
@pytest.mark.parametrize("words", [["rm -rf"], ["r", "m -rf"]])
def test_no_path_hides_a_value_from_a_rule(path, words):
    taken = [
        text("$.c", "ls"),
        text("$.list[0]", "ls"),
        *({"jsonPath": "$.n", "numberValue": n} for n in (1, 2)),
    ]
    calls = pieces(*taken, *(text(path, word, **MORE) for word in words))
    policy = parse("[defaults.tools.bash]\naction = 'deny'\narguments = '^rm '", "test").policy("p")
    assert rule_on(policy, gemini.stream(*chunks(calls), END).message.calls, ())


@pytest.mark.parametrize("entry_per_chunk", [False, True])
def test_a_run_goes_on_from_echoed_pieces(entry_per_chunk):
    offline, history = Offline(), [{"role": "user", "parts": [{"text": "Tidy up."}]}]
    body = {"contents": history, "tools": [{"functionDeclarations": [{"name": "bash"}]}]}
    result = {"functionResponse": {"name": "bash", "response": {"output": "ok"}}}
    steps = []
    for step in range(3):
        calls = pieces(text("$.c", f"ls {step}")) + pieces(text("$.c", f"du {step}"))
        steps.append(offline.call(GEMINI, body, sse(*chunks(calls), END).decode()).step)
        history += map(content, calls) if entry_per_chunk else [content(*calls)]
        history.append({"role": "user", "parts": [result, result]})
    assert steps == [1, 2, 3] and not offline.findings()
    ran = [json.loads(span.arguments_excerpt)["c"] for span in offline.of(ToolSpan)]
    assert ran == ["ls 0", "du 0", "ls 1", "du 1"]
