"""Decides when a run's `invoke_agent` spans end.

A span is sent once, and a run can go on after it has finished or been stopped. So a run is exported as
stretches of activity, each with one span. The first has an id that follows from the trace id, and the
later ones are its children: one tree, with nothing to remember between two stretches.
"""

from collections.abc import Callable, Collection, Iterator, Sequence

from msgspec import Struct, field, msgpack
from xxhash import xxh3_64_hexdigest

from collector.summary import ABANDONED_AFTER_US, RunRow
from collector.tally import Tally
from loop_guard import records as r
from loop_guard.run_ids import new_span_id

QUIET_US = 3_000_000
"""After a run has finished, failed or been stopped. A client's retry comes sooner."""
MAX_OPEN = 10_000
MAX_EVENTS = 128
"""The latest are kept, since they say how it ended."""

Recall = Callable[[Collection[str]], Sequence[r.RunOpened | r.AgentStarted]]


class Part(Struct, gc=False):
    """What an agent other than the main one did in a stretch."""

    span_id: str
    first_us: int
    last_us: int


class Stretch(Struct, gc=False):
    opened: r.RunOpened
    span_id: str
    row: RunRow
    """Of this stretch alone."""
    touched_us: int = 0
    agents: dict[int, r.AgentStarted] = field(default_factory=dict)
    parts: dict[int, Part] = field(default_factory=dict)
    unanswered: set[str] = field(default_factory=set)
    """Tool calls that started a sub-agent and have no span yet."""
    events: list[r.Event | r.Finding] = field(default_factory=list)

    def parent_of(self, agent: int) -> str:
        return self.parts[agent].span_id if agent in self.parts else self.span_id


def first_span_id(trace_id: str) -> str:
    return xxh3_64_hexdigest(trace_id.encode())


class Stretches:
    def __init__(self, recall: Recall, saved: bytes = b"") -> None:
        """`recall` gives the stored openings and agents of runs. `saved` is from `save`."""
        self._recall = recall
        kept = msgpack.decode(saved, type=list[Stretch]) if saved else []
        self._open = {stretch.row.trace_id: (stretch, Tally(stretch.row)) for stretch in kept}

    def __len__(self) -> int:
        return len(self._open)

    def save(self) -> bytes:
        return msgpack.encode([stretch for stretch, _ in self._open.values()])

    def add(
        self, records: Sequence[r.Record], now_us: int
    ) -> Iterator[tuple[r.ModelSpan | r.ToolSpan, Stretch]]:
        """Gives the spans that are to be exported, each with its stretch."""
        self._open_for(records)
        touched = {}
        for record in records:
            if (found := self._open.get(record.trace_id)) is None:
                continue
            stretch, tally = touched[record.trace_id] = found
            tally.add(1, record)
            if isinstance(record, r.ModelSpan | r.ToolSpan):
                _add_span(stretch, record)
                yield record, stretch
            elif isinstance(record, r.AgentStarted):
                stretch.agents[record.agent] = record
                stretch.unanswered.add(record.parent_span_id)
            elif isinstance(record, r.Event | r.Finding):
                stretch.events.append(record)
                del stretch.events[:-MAX_EVENTS]
        for stretch, tally in touched.values():
            stretch.touched_us = now_us
            tally.settle()

    def close(self, now_us: int, *, everything: bool = False) -> list[Stretch]:
        """Takes out those that are over."""
        over: list[Stretch] = []
        for stretch, _ in self._open.values():
            row = stretch.row
            goes_on = row.state in ("running", "waiting") or row.calls_in_flight
            quiet = now_us - stretch.touched_us >= (ABANDONED_AFTER_US if goes_on else QUIET_US)
            if everything or quiet or len(self._open) - len(over) > MAX_OPEN:
                over.append(stretch)
        for stretch in over:
            del self._open[stretch.row.trace_id]
        return over

    def _open_for(self, records: Sequence[r.Record]) -> None:
        firsts: dict[str, r.Record] = {}
        for record in records:
            if record.trace_id not in self._open:
                firsts.setdefault(record.trace_id, record)
        returning = [trace_id for trace_id, first in firsts.items() if not isinstance(first, r.RunOpened)]
        for known in [*firsts.values(), *(self._recall(returning) if returning else ())]:
            if isinstance(known, r.RunOpened) and known.grouped_by != "import":
                self._begin(known, firsts[known.trace_id])
            elif isinstance(known, r.AgentStarted) and known.trace_id in self._open:
                stretch, tally = self._open[known.trace_id]
                stretch.agents[known.agent] = known
                if known.kind == "side":
                    tally.pending.side_agents.add(known.agent)

    def _begin(self, opened: r.RunOpened, first: r.Record) -> None:
        span_id = first_span_id(opened.trace_id) if first is opened else new_span_id()
        tally = Tally(RunRow(opened.trace_id, opened.project, first.at_us, first.at_us, 0, 0))
        tally.pending.continues = first is not opened  # it is back, so it is running until a reply says not
        self._open[opened.trace_id] = Stretch(opened, span_id, tally.row), tally


def _add_span(stretch: Stretch, span: r.ModelSpan | r.ToolSpan) -> None:
    stretch.unanswered.discard(span.span_id)
    if (agent := stretch.agents.get(span.agent)) and agent.kind != "main":
        if span.agent not in stretch.parts:
            stretch.parts[span.agent] = Part(new_span_id(), span.at_us, span.at_us)
        part = stretch.parts[span.agent]
        part.last_us = max(part.last_us, span.at_us + int(span.duration_ms * 1000))
