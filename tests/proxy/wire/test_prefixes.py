import json
import random

import pytest
from msgspec.structs import asdict

from loop_guard.history import Recogniser
from proxy import wire
from proxy.wire.base import Changes, UnreadableError
from proxy.wire.prefixes import Prefixes, rewrite
from tests.support.agent import PATHS, Agent
from tests.support.replies import APIS, WORDINGS, Turn


def facts(request, recogniser):
    """All that the rest of the program gets from a request."""
    fields = {name: bytes(v) if name in ("tools", "system") else v for name, v in asdict(request).items()}
    return fields | {"items": list(map(bytes, request.items)), "keys": recogniser.read(request).keys}


class Reading:
    def __init__(self, api):
        self.path, self.wire = PATHS[api], wire.endpoint("POST", PATHS[api], "").wire
        self.prefixes, self.recogniser, self.gist = Prefixes(), Recogniser(), self.wire.gist
        self.scanned = self.sent = 0

    def read_request(self, body, path):
        self.scanned += len(body)
        return self.wire.read_request(body, path)

    def agrees(self, body):
        self.sent += len(body)
        quick, afresh = (
            self.prefixes.read_request(self, body, self.path),
            self.wire.read_request(body, self.path),
        )
        for changes in (Changes(output_limit=300), Changes(items=list(afresh.items)[1:], output_limit=300)):
            assert rewrite(self.wire, quick, changes) == self.wire.rewrite(afresh, changes)
        return facts(quick, self.recogniser) == facts(afresh, Recogniser())


def grow(agent, dice):
    agent.take(WORDINGS[agent.api](Turn(calls=[("read", {})]), {})[0])
    agent.answer(dice.randbytes(4000).hex() + dice.choice(["", "\ud83d", '"}],']))


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("api", APIS)
def test_interleaved_runs_that_change_their_histories_read_as_they_would_afresh(api, indent):
    dice, reading = random.Random(api), Reading(api)
    agents = [Agent(None, api, "The same task. " * 2000) for _ in range(3)]
    oddities = [
        {"role": "user", "content": [{"type": "input_text", "prompt_cache_breakpoint": {"ttl": "12h"}}]},
        {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "late"}]},
        {
            "role": "user",
            "content": [{"type": "text", "text": "x", "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
        },
    ]
    for _ in range(120):
        agent, luck = dice.choice(agents), dice.random()
        grow(agent, dice)
        if luck < 0.05:
            del agent.history[dice.randrange(len(agent.history))]
        elif luck < 0.15:
            agent.history.append(dice.choice(oddities))
        if dice.random() < 0.3:
            agent.fields = {"stream": luck < 0.5, "service_tier": dice.choice(["flex", "priority"])}
        assert reading.agrees(json.dumps(agent.body(), indent=indent).encode())
    assert reading.scanned < reading.sent / 3


@pytest.mark.parametrize(("room_bytes", "skips"), [(32 << 20, True), (100_000, False)])
def test_hundreds_of_conversations_are_known_at_once_if_there_is_room(monkeypatch, room_bytes, skips):
    monkeypatch.setattr("proxy.wire.prefixes.MAX_KNOWN_BYTES", room_bytes)
    dice, reading = random.Random(0), Reading("chat")
    agents = [Agent(None, "chat", "The same task. " * 2000) for _ in range(300)]
    for _ in range(2):
        reading.scanned = reading.sent = 0
        for agent in agents:
            grow(agent, dice)
            assert reading.agrees(json.dumps(agent.body()).encode())
    assert (reading.scanned < reading.sent / 3) == skips


def test_a_history_of_too_many_entries_to_keep_is_not_gone_through():
    body = b'{"messages":[%b0]}' % (b"0," * 200_000)
    reading = Reading("chat")
    assert type(reading.prefixes.read_request(reading, body, reading.path).items) is list


def test_a_copy_of_the_history_in_another_field_is_not_taken_for_it():
    reading, agent = Reading("chat"), Agent(None)
    for _ in range(6):
        grow(agent, random.Random(0))
    for messages in (agent.history, agent.history[:1], agent.history[::-1]):
        assert reading.agrees(json.dumps({"metadata": agent.history, "messages": messages}).encode())
    first = json.dumps({"messages": agent.history}).encode()
    assert reading.agrees(first)
    assert reading.agrees(first[:-1] + b',"messages":[{"role":"user","content":"The last key counts."}]}')


def test_a_known_start_does_not_make_a_broken_body_readable():
    reading, agent = Reading("chat"), Agent(None)
    for _ in range(6):
        grow(agent, random.Random(0))
    body = json.dumps(agent.body()).encode()
    assert reading.agrees(body)
    with pytest.raises(UnreadableError, match=str(len(body) - 1)):
        reading.agrees(body[:-1])


def test_a_cache_mark_that_moves_has_only_the_new_entries_scanned_until_it_changes():
    dice, reading, agent = random.Random(0), Reading("anthropic"), Agent(None, "anthropic", "Go. " * 8000)
    scans = []
    for ttl in ["5m"] * 5 + ["1h"] * 3 + [None] * 3 + ["5m"]:
        grow(agent, dice)
        body, before = json.loads(json.dumps(agent.body())), reading.scanned
        if ttl:
            body["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral", "ttl": ttl}
        assert reading.agrees(json.dumps(body | {"system": "Be brief."}).encode())
        scans.append(reading.scanned > before)
    assert [step for step, scanned in enumerate(scans) if scanned] == [0, 1, 5, 8, 11]


def known_run():
    """Its latest body, which was read with only its new entries scanned."""
    reading, agent = Reading("chat"), Agent(None)
    for _ in range(8):
        grow(agent, random.Random(0))
        body, scanned = json.dumps({"model": "m", "messages": agent.history}).encode(), reading.scanned
        assert reading.agrees(body)
    assert reading.scanned == scanned
    return reading, body


@pytest.mark.parametrize(
    "added",
    [b"", b" ", b', "\\ud83d", NaN', b'], "model": "dear", "other": [1', b'], "messages": [{"role": "user"}'],
)
def test_whatever_stands_between_a_known_start_and_a_known_end_is_read(added):
    reading, body = known_run()
    assert reading.agrees(body[:-2] + added + body[-2:])


@pytest.mark.parametrize("added", [b",", b"1", b"]", b', {"role": ', b"] ["])
def test_a_known_start_and_end_do_not_make_a_broken_middle_readable(added):
    reading, body = known_run()
    with pytest.raises(UnreadableError):
        reading.prefixes.read_request(reading, body[:-2] + added + body[-2:], reading.path)
