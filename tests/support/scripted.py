"""Drives the engine with scripted calls: no sockets, no store, and a clock that the test moves."""

import json

from loop_guard.arrival import Arrival, Incoming
from loop_guard.budgets.ledger import Ledger
from loop_guard.config.parse import parse
from loop_guard.engine import Engine
from loop_guard.grouping.search import Caller
from loop_guard.prices import PriceBook
from loop_guard.records import ModelSpan
from loop_guard.settle import Ending
from proxy import wire
from tests.support.agent import PATHS
from tests.support.replies import WORDINGS
from tests.support.server import KEY, MODEL, PRICES

NOON_US = 1_798_891_200_000_000
"""2027-01-02 12:00 UTC"""


def user(text):
    return {"role": "user", "content": text}


def result(reply, text="ok"):
    return {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text}


class Scripted:
    def __init__(self, policy=""):
        self.records, self.now_us = [], NOON_US
        self.set_policy(policy)
        self.restart()

    def write(self, records):
        self.records += records

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def set_policy(self, policy):
        self.config = parse(f'{policy}\n[upstreams.mock]\nurl = "http://127.0.0.1:9"\n{PRICES}', "test")
        if hasattr(self, "engine"):
            self.engine.config = self.config

    def restart(self):
        spend = [(span.project, span.at_us, span.cost_nusd or 0) for span in self.of(ModelSpan)]
        self.engine = Engine(self.config, PriceBook(self.config.prices), self, Ledger(spend))
        runs = {}
        for record in self.records:
            runs.setdefault(record.trace_id, []).append(record)
        for records in runs.values():
            self.engine.restore(records, self.now_us)

    def place(self, body, api="chat", project="default", key=KEY, **caller):
        """`body` is a request, or just the messages of a Chat request."""
        self.now_us += 1000
        body = {"model": MODEL, "messages": body} if isinstance(body, list) else body
        request = wire.endpoint("POST", PATHS[api], "").wire.read_request(
            json.dumps(body).encode(), PATHS[api]
        )
        incoming = Incoming(
            caller=Caller(project=project, credentials=(key,), **caller),
            upstream_name="mock",
            upstream=self.config.upstreams["mock"],
            request=request,
            kind=request.kind,
        )
        arrival = self.engine.place(incoming, self.now_us)
        assert isinstance(arrival, Arrival)
        return arrival

    def admit(self, arrival):
        """The verdict, if the call is not admitted. It has then left."""
        verdict = self.engine.judge(arrival, self.now_us)
        if verdict:
            self.engine.leave(arrival)
        else:
            self.engine.begin(arrival)
        return verdict

    def answer(self, arrival, turn, api="chat"):
        """`turn` is a `Turn`, or a provider's whole reply. Gives that reply."""
        whole = turn if isinstance(turn, dict) else WORDINGS[api](turn, {"model": MODEL})[0]
        reply = arrival.request.reader.read_reply(json.dumps(whole).encode())
        self.end(arrival, Ending(outcome="ok", duration_ms=0.5, status=200, reply=reply))
        return whole

    def end(self, arrival, ending):
        self.now_us += 1000
        self.engine.end(arrival, ending, self.now_us)
        self.engine.leave(arrival)

    def fail(self, arrival):
        self.end(arrival, Ending(outcome="error", duration_ms=0.5, status=503))

    def step(self, messages, turn, **caller):
        """A whole Chat call. Gives the arrival and the assistant's message."""
        arrival = self.place(messages, **caller)
        assert self.admit(arrival) is None
        return arrival, self.answer(arrival, turn)["choices"][0]["message"]
