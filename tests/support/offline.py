"""Drives the real engine in this process, with no server, store or clock."""

import json

from loop_guard.arrival import Incoming
from loop_guard.budgets.ledger import Ledger
from loop_guard.config.parse import parse
from loop_guard.config.schema import Upstream
from loop_guard.engine import Engine
from loop_guard.grouping.search import Caller
from loop_guard.prices import PriceBook
from loop_guard.records import Finding
from loop_guard.settle import Ending
from proxy.wire import endpoint

UPSTREAM = Upstream(url="http://127.0.0.1:9")


class Offline:
    def __init__(self, policy=""):
        config = parse(policy, "policy")
        self.engine = Engine(config, PriceBook(config.prices), self, Ledger())
        self.records = []
        self.now_us = 1_800_000_000_000_000

    def write(self, records):
        self.records += records

    def findings(self, rule=None):
        return [r for r in self.records if isinstance(r, Finding) and rule in (None, r.rule)]

    def call(self, path, body, answer, run="", status=200, upstream=UPSTREAM, **ending):
        """`answer` is the upstream's body, whole or as a stream. Gives the span, or None if refused."""
        wire = endpoint("POST", path, upstream.provider).wire
        request = wire.read_request(json.dumps(body).encode(), path)
        caller = Caller(project="p", run_id=run)
        incoming = Incoming(
            caller=caller, upstream_name="mock", upstream=upstream, request=request, kind=request.kind
        )
        arrival = self.engine.place(incoming, self.now_us)
        try:
            if self.engine.judge(arrival, self.now_us):
                return None
            self.engine.begin(arrival)
            stream = wire.open_stream(False)
            stream.feed((answer if isinstance(answer, str) else json.dumps(answer)).encode())
            stream.flush()
            reply = stream.reply()
            outcome = "ok" if status < 300 and not reply.error else "error"
            self.now_us += 1_000_000
            ended = Ending(outcome=outcome, duration_ms=1000, status=status, reply=reply, **ending)
            return self.engine.end(arrival, ended, self.now_us).span
        finally:
            self.engine.leave(arrival)
