import json

from proxy.request_limits import MAX_ENTRIES, MAX_MODEL_CHARS, MAX_TOOLS_BYTES
from proxy.wire.density import MAX_VALUES
from proxy.wire.values import tool_call
from tests.support.keys import HELLO


async def test_past_a_limit_the_refusal_names_it_and_nothing_is_sent(proxy, provider):
    past = {
        "JSON values": {"invented": [0] * MAX_VALUES},
        "entries": {"messages": [{}] * (MAX_ENTRIES + 1)},
        "list of tools": {"tools": [{"description": "x" * MAX_TOOLS_BYTES}]},
        "model's name": {"model": "m" * (MAX_MODEL_CHARS + 1)},
    }
    for limit, fields in past.items():
        got = await proxy.post(HELLO | fields)
        assert got.status == 413 and limit in got.error
    assert (provider.seen, await proxy.runs()) == ([], [])


async def test_commas_in_a_text_are_no_values(proxy):
    table = {"messages": [{"role": "user", "content": '"1",' * (MAX_VALUES + 1)}]}
    assert (await proxy.post(HELLO | table)).status == 200


def test_arguments_with_too_many_values_stay_text():
    arguments = json.dumps([0] * (MAX_VALUES + 1))
    assert tool_call("t", arguments, "").arguments is arguments


async def test_headers_and_names_have_limits(proxy, provider):
    past = [{"x-long": "a" * 66_000}, {f"x-{n}": "a" for n in range(129)}, {"x-loop-guard-run": "r" * 201}]
    assert [(await proxy.post(HELLO, headers=headers)).status for headers in past] == [400] * 3
    assert provider.seen == []
    assert (await proxy.post(HELLO, headers={"x-loop-guard-run": "r" * 200})).status == 200
