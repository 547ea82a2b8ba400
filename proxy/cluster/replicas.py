"""A run as this server knows it: the engine's own `Run`, and how far into the run's log that goes."""

import secrets

from msgspec import json, msgpack

from collector.clock import now_us
from loop_guard import findings
from loop_guard.arrival import Arrival
from loop_guard.calls import Message
from loop_guard.engine import Engine
from loop_guard.records import AgentStarted, ModelSpan, RunOpened
from loop_guard.runs import Agent, Run, Tip
from proxy.cluster.entries import LATE, Entry, Memory, Visit, as_late, decode_records

_decode_entry = msgpack.Decoder(Entry).decode
_decode_message = json.Decoder(Message).decode


def visit_of(arrival: Arrival) -> Visit:
    tip, hold = arrival.tip, arrival.hold
    visit = Visit(arrival.span_id, arrival.agent.number, (tip.agent.number, tip.span.step) if tip else None)
    if hold:
        visit.admitted_us, visit.held_nusd, visit.held_tokens = arrival.at_us, hold.nusd, arrival.input_tokens
    return visit


class Replica:
    def __init__(self, engine: Engine, run: Run, birth: str = "") -> None:
        self.run = run
        self.name = secrets.token_hex(6)
        self.birth = birth or self.name
        """Names the copy of the log that `position` counts in. One that is made anew has another."""
        self.position = 0
        self.arrivals: dict[str, Arrival] = {}
        """This server's calls, by span id."""
        self._engine = engine
        self._visits: dict[str, tuple[Visit, Agent | None, Tip | None]] = {}
        """Other servers' calls."""

    def catch_up(self, start: int, entries: list[bytes]) -> None:
        for flagged in entries[self.position - start :]:
            self.position += 1
            entry = _decode_entry(memoryview(flagged)[1:])
            self._forget(entry.left)
            if entry.author != self.name:
                self._apply(entry, late=flagged.startswith(LATE))

    def adopt(self, arrival: Arrival) -> None:
        """A call that was placed in an earlier replica of the run."""
        run, agent, visit = self.run, arrival.agent, visit_of(arrival)
        if agent.number not in run.agents:  # lost with Redis
            started = AgentStarted(run.trace_id, run.project, arrival.at_us, agent.number, agent.kind)
            self._engine.live.apply(run, started, arrival.policy)
        self._forget(arrival.span_id)
        arrival.run, arrival.agent, arrival.tip = run, run.agents[agent.number], self._tip(visit)
        self._weigh(visit, arrival.agent, arrival.tip, 1)
        run.visitors += 1
        self.arrivals[arrival.span_id] = arrival

    def _apply(self, entry: Entry, late: bool) -> None:
        run, live = self.run, self._engine.live
        policy, records = self._engine.config.policy(run.project), decode_records(entry.records)
        for record in as_late(records) if late else records:
            live.replay(run, record, policy)
            if type(record) is ModelSpan and record.step and record.agent in run.agents:
                self._note_step(run.agents[record.agent], entry.memory)
        if entry.visit and entry.visit.span_id not in self.arrivals:
            self._note_visit(entry.visit)
        if entry.retry and entry.retry[0] in run.agents:
            live.expect_retry(run.agents[entry.retry[0]], entry.retry[1])

    def _note_step(self, agent: Agent, memory: Memory | None) -> None:
        tip = agent.tips[-1]
        # Notes with a step missing from them could make a rule invent a finding. Unwritten findings stay.
        agent.notes = {rule: notes for rule, notes in agent.notes.items() if rule == findings.__name__}
        if agent.toolset and agent.toolset.key != tip.span.tools_key:
            agent.toolset = None
        if memory:
            tip.credential = memory.credential
            tip.reply = _decode_message(memory.reply) if memory.reply else None
            self._engine.live.add_links(tip, memory.task_links)

    def _note_visit(self, visit: Visit) -> None:
        self._forget(visit.span_id)
        agent, tip = self.run.agents.get(visit.agent), self._tip(visit)
        self._visits[visit.span_id] = visit, agent, tip
        self._weigh(visit, agent, tip, 1)
        if agent:
            self._engine.live.forget_retry(agent)
            self.run.lift_stop(agent, visit.admitted_us)

    def _forget(self, span_id: str) -> None:
        if known := self._visits.pop(span_id, None):
            self._weigh(*known, -1)

    def _tip(self, visit: Visit) -> Tip | None:
        agent = self.run.agents.get(visit.tip[0]) if visit.tip else None
        return agent.tip_of(visit.tip[1]) if agent and visit.tip else None

    def _weigh(self, visit: Visit, agent: Agent | None, tip: Tip | None, sign: int) -> None:
        run = self.run
        run.in_flight += sign * bool(visit.admitted_us)
        run.held_nusd += sign * visit.held_nusd
        run.held_tokens += sign * visit.held_tokens
        if agent:
            agent.calls_open += sign
        if tip:
            tip.claims += sign


class Replicas:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_id: dict[str, Replica] = {}

    def get(self, trace_id: str) -> Replica | None:
        replica = self._by_id.get(trace_id)
        return replica if replica and replica.run is self._engine.live.by_id.get(trace_id) else None

    def of(self, run: Run) -> Replica:
        """A run that has none was opened here just now."""
        replica = self.get(run.trace_id) or Replica(self._engine, run)
        self._by_id[run.trace_id] = replica
        return replica

    def rebuild(self, birth: str, entries: list[bytes]) -> Replica:
        """From a whole log. It takes the place of any that this server had."""
        live, first = self._engine.live, decode_records(_decode_entry(entries[0][1:]).records)
        opened = next(record for record in first if type(record) is RunOpened)
        old = self.get(opened.trace_id)
        if opened.trace_id in live.by_id:
            live.drop(live.by_id[opened.trace_id])
        replica = self._by_id[opened.trace_id] = Replica(self._engine, live.open(opened), birth)
        live.touch(replica.run, now_us())
        replica.catch_up(0, entries)
        for arrival in old.arrivals.values() if old else ():
            replica.adopt(arrival)
        return replica

    def forget_dropped(self) -> None:
        self._by_id = {trace_id: replica for trace_id, replica in self._by_id.items() if self.get(trace_id)}
