"""Turns what the engine writes into commits, and leaves a will for each thing that only we could end."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from msgspec import Raw, msgpack

from collector.clock import now_us
from collector.reading import crashed, undecided
from loop_guard.arrival import Arrival
from loop_guard.budgets.ledger import QUARTER_US
from loop_guard.capture import captured
from loop_guard.history import stored_form
from loop_guard.records import Audit, CallStarted, Content, Event, Finding, ModelSpan, Record, RunOpened
from loop_guard.run_ids import is_named
from loop_guard.settle import Settled
from proxy.cluster.channel import Channel, Op
from proxy.cluster.entries import Entry, Memory, Will, decode_records, encode, encode_records, named_bits
from proxy.cluster.replicas import Replicas, visit_of

log = logging.getLogger("loop_guard")

WITH_CONTENT_BYTES = 64 << 20
"""Of commits that wait for Redis. Past it they lose their content."""
MOST_BYTES = 128 << 20
"""Past this, those of calls that began since are dropped."""
_NO_RECORDS = encode_records([])
_STORE_ONLY = (Content, CallStarted, Finding, Audit)


def for_the_log(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if type(record) not in _STORE_ONLY]


class SharedRecorder:
    replicas: Replicas
    """Set once the engine that writes here exists."""

    def __init__(self, channel: Channel) -> None:
        self.records_lost = 0
        self._channel = channel
        self._numbers = count(1)
        self._gathered: list[Record] | None = None
        self._wills: dict[str, tuple[Will, int]] = {}
        """By span id or approval, with the money held."""

    def write(self, records: Sequence[Record]) -> None:
        """For one run. Outside `gathering` these are events, which need no turn."""
        if self._gathered is not None:
            self._gathered += records
        elif records:
            op: Op = {"run": records[0].trace_id, "project": records[0].project}
            will = None
            for event in records:
                if type(event) is Event and event.ref:
                    op["ref"] = event.ref
                    will = encode_records([event]) if event.kind == "wait" else None
            self._commit(op, self._entry(op["run"]), records, will)

    @contextmanager
    def gathering(self) -> Iterator[list[Record]]:
        """What the engine writes meanwhile, for `wait`, `begin` or `leave`. Nothing inside may wait."""
        self._gathered = gathered = list[Record]()
        try:
            yield gathered
        finally:
            self._gathered = None

    def wait(self, arrival: Arrival, records: list[Record]) -> None:
        """The call has been placed, and holds nothing."""
        if records or arrival.span_id not in self._wills:
            op, entry = self._about(arrival)
            entry.visit = visit_of(arrival)
            entry.visit.admitted_us = entry.visit.held_nusd = entry.visit.held_tokens = 0
            self._commit(op, entry, records, _NO_RECORDS)

    def begin(
        self, arrival: Arrival, records: list[Record], ceilings: list[tuple[str, int]] | None, locked: bool
    ) -> asyncio.Future[str]:
        """With `ceilings`, Redis can answer `busy` or `unready`, and then takes nothing of this commit."""
        op, entry = self._about(arrival)
        if ceilings is not None:
            op["ceilings"], op["locked"] = ceilings, locked
        entry.visit = visit_of(arrival)
        started = encode_records([record for record in records if type(record) is CallStarted])
        return self._commit(op, entry, records, started, entry.visit.held_nusd)

    def refused(self, arrival: Arrival) -> None:
        will, _ = self._wills[arrival.span_id]
        will.records = _NO_RECORDS
        self._wills[arrival.span_id] = will, 0

    def visit_again(self, arrival: Arrival) -> None:
        """For a log that was made anew while the call was in flight."""
        op, entry = self._about(arrival)
        del op["ref"]
        entry.visit = visit_of(arrival)
        self._commit(op, entry, [])

    def leave(self, arrival: Arrival, records: list[Record], settled: Settled | None) -> asyncio.Future[str]:
        op, entry = self._about(arrival)
        entry.left = arrival.span_id
        if link := arrival.agent.retry_link:
            entry.retry, op["links"] = (arrival.agent.number, link), [str(link)]
        if settled and settled.span.step and settled.reply:
            entry.memory = Memory(arrival.credential, settled.task_links, _reply(arrival, settled, records))
            op.setdefault("links", []).extend(map(str, settled.task_links))
        return self._commit(op, entry, records)

    def renew_wills(self) -> None:
        for will, nusd in list(self._wills.values()):
            op = {"run": will.trace_id, "project": will.project, "ref": will.ref}
            self._commit(op, Entry("", _NO_RECORDS), [], will.records, nusd)

    def carry_out(self, node: str, encoded: bytes) -> asyncio.Future[str]:
        """A dead server's will. Of all who try, Redis lets one through."""
        will, closing = msgpack.decode(encoded, type=Will), list[Record]()
        for record in decode_records(will.records):
            if type(record) is CallStarted:
                closing.append(crashed(record))
            elif type(record) is Event:
                closing.append(undecided(will.trace_id, will.project, now_us(), record.step, will.ref))
        op = {"run": will.trace_id, "project": will.project, "ref": will.ref, "dead": node}
        return self._commit(op, Entry("", _NO_RECORDS, left=will.ref), closing)

    def _about(self, arrival: Arrival) -> tuple[Op, Entry]:
        run = arrival.run
        return {"run": run.trace_id, "project": run.project, "ref": arrival.span_id}, self._entry(
            run.trace_id
        )

    def _entry(self, trace_id: str) -> Entry:
        replica = self.replicas.get(trace_id)
        return Entry(replica.name if replica else "", _NO_RECORDS)

    def _commit(
        self, op: Op, entry: Entry, records: Sequence[Record], will: Raw | None = None, held_nusd: int = 0
    ) -> asyncio.Future[str]:
        """`will` is set for `op["ref"]`. With none, that ref's will is withdrawn."""
        if self._channel.queued_bytes > WITH_CONTENT_BYTES:
            if self._channel.queued_bytes > MOST_BYTES and op.get("ref") not in self._wills:
                return self._drop(records)
            self._note_lost(sum(type(record) is Content for record in records))
            records = [record for record in records if type(record) is not Content]
        op |= {"op": "commit", "seq": next(self._numbers), "hold": str(held_nusd)}
        for record in records:
            if type(record) is ModelSpan:
                op.setdefault("links", []).extend(map(str, record.links))
                op.setdefault("charges", []).append(
                    (str(record.at_us // QUARTER_US), str(record.cost_nusd or 0))
                )
            elif type(record) is RunOpened:
                op["birth"] = entry.author
                op["bits"] = named_bits(record.trace_id) if is_named(record.trace_id) else ()
        entry.records, left = encode_records(for_the_log(records)), b""
        if will is None:
            self._wills.pop(op.get("ref", ""), None)
        else:
            self._wills[op["ref"]] = (made := Will(op["run"], op["project"], op["ref"], will)), held_nusd
            left = encode(made)
        return self._channel.commit(
            op, encode(entry), bytes(encode_records(records)) if records else b"", left
        )

    def _drop(self, records: Sequence[Record]) -> asyncio.Future[str]:
        self._note_lost(len(records))
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        answer.set_result("down")
        return answer

    def _note_lost(self, records: int) -> None:
        if records and not self.records_lost:
            log.error("Too much waits for Redis, so records are being dropped. /healthz counts them.")
        self.records_lost += records


def _reply(arrival: Arrival, settled: Settled, records: list[Record]) -> bytes:
    span, credentials = settled.span, arrival.incoming.caller.credentials
    for record in records:
        if type(record) is Content and record.key == span.reply_key:
            return record.body
    assert settled.reply is not None
    content = Content(span.trace_id, span.project, span.at_us, *stored_form(settled.reply.message))
    return content.body if captured([content], arrival.policy, credentials) else b""
