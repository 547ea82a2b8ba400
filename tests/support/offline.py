"""Drives the real engine in this process: no sockets, no store, and a clock that the test moves."""

import json

from loop_guard.arrival import Arrival, Incoming
from loop_guard.budgets.ledger import Ledger
from loop_guard.config.parse import parse
from loop_guard.config.schema import Upstream
from loop_guard.engine import Engine
from loop_guard.grouping.search import Caller
from loop_guard.prices import PriceBook
from loop_guard.records import Finding, ModelSpan
from loop_guard.settle import Ending
from proxy.wire import endpoint

UPSTREAM = Upstream(url="http://127.0.0.1:9")
NOON_US = 1_798_891_200_000_000
"""2027-01-02 12:00 UTC"""


class Offline:
    def __init__(self, policy=""):
        self.records, self.now_us, self.engine = [], NOON_US, None
        self.set_policy(policy)
        self.restart()

    def write(self, records):
        self.records += records

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]

    def findings(self, rule=None):
        return [finding for finding in self.of(Finding) if rule in (None, finding.rule)]

    def set_policy(self, policy):
        self.config = parse(policy, "test")
        if self.engine:
            self.engine.config = self.config

    def restart(self):
        spend = [(span.project, span.at_us, span.cost_nusd or 0) for span in self.of(ModelSpan)]
        self.engine = Engine(self.config, PriceBook(self.config.prices), self, Ledger(spend))
        runs = {}
        for record in self.records:
            runs.setdefault(record.trace_id, []).append(record)
        for records in runs.values():
            self.engine.restore(records, self.now_us)

    def arrive(self, path, body, caller, upstream):
        request = endpoint("POST", path, upstream.provider).wire.read_request(json.dumps(body).encode(), path)
        incoming = Incoming(
            caller=caller, upstream_name="mock", upstream=upstream, request=request, kind=request.kind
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

    def end(self, arrival, ending, after_us=1000):
        self.now_us += after_us
        settled = self.engine.end(arrival, ending, self.now_us)
        self.engine.leave(arrival)
        return settled.span

    def call(self, path, body, answer, run="", status=200, upstream=UPSTREAM, **ending):
        """`answer` is the upstream's body, whole or as a stream. Gives the span, or None if refused."""
        arrival = self.arrive(path, body, Caller(project="p", run_id=run), upstream)
        if self.admit(arrival):
            return None
        stream = endpoint("POST", path, upstream.provider).wire.open_stream(False)
        stream.feed((answer if isinstance(answer, str) else json.dumps(answer)).encode())
        stream.flush()
        reply = stream.reply()
        outcome = "ok" if status < 300 and not reply.error else "error"
        ended = Ending(outcome=outcome, duration_ms=1000, status=status, reply=reply, **ending)
        return self.end(arrival, ended, 1_000_000)
