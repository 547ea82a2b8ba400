"""`capture = "sampled"`: the content of a run outside the sample waits in memory, in case it goes wrong."""

from collections import OrderedDict
from dataclasses import dataclass, field

from loop_guard.arrival import Arrival
from loop_guard.capture import in_sample, is_trouble, masked_records, metadata_of
from loop_guard.config.schema import Policy
from loop_guard.grouping.agents import title_of
from loop_guard.intake import note_history
from loop_guard.records import AgentStarted, Content, Event, Record, RunOpened
from loop_guard.runs import Run

MAX_HELD_BYTES = 64 << 20
"""Over all runs. Those that have been idle longest give way."""
_OVERHEAD_BYTES = 400
"""What a held message or run costs beside its text."""
RULE = "capture"
_KEPT = ("note", RULE, "")


@dataclass(slots=True)
class _Held:
    title: str = ""
    contents: list[Content] = field(default_factory=list)
    size_bytes: int = 0


class Sampler:
    def __init__(self, most_bytes: int = MAX_HELD_BYTES) -> None:
        self.held_bytes = 0
        self._most_bytes = most_bytes
        self._held: OrderedDict[str, _Held] = OrderedDict()

    def captured(self, arrival: Arrival) -> list[Record]:
        """What to write now, of the arrival's facts and of what was held."""
        run, policy, credentials = arrival.run, arrival.policy, arrival.incoming.caller.credentials
        if policy.capture == "metadata":
            return metadata_of(arrival.facts)
        if policy.capture == "full" or in_sample(run.trace_id, policy):
            return masked_records(arrival.facts, policy, credentials)
        if _KEPT not in run.told and not any(map(is_trouble, arrival.facts)):
            records = masked_records(arrival.facts, policy, credentials)
            self._hold(run.trace_id, records)
            return metadata_of(records)
        if RULE not in arrival.agent.notes:
            # What gave way, or was lost in a restart, is in the history that the agent has sent again.
            arrival.agent.notes[RULE] = True
            run.stored.clear()
            note_history(arrival)
        title = "" if _KEPT in run.told else title_of(arrival.history)
        released = self.release(run, policy, arrival.at_us, title)
        return masked_records([*arrival.facts, *released], policy, credentials)

    def release(self, run: Run, policy: Policy, now_us: int, title: str = "") -> list[Record]:
        """The run's content so far, and the note by which it stays a kept run after a reload."""
        held = self.forget(run.trace_id) or _Held()
        if policy.capture != "sampled" or _KEPT in run.told or in_sample(run.trace_id, policy):
            return []
        note = Event(run.trace_id, run.project, now_us, "note", RULE, step=run.steps)
        note.message = "The run is outside the sample. Its content is kept because it was stopped or failed."
        note.excerpt = held.title or title
        run.apply(note, policy)
        return [*held.contents, note]

    def forget(self, trace_id: str) -> _Held | None:
        if held := self._held.pop(trace_id, None):
            self.held_bytes -= held.size_bytes
        return held

    def _hold(self, trace_id: str, records: list[Record]) -> None:
        held = self.forget(trace_id) or _Held(size_bytes=_OVERHEAD_BYTES)
        for record in records:
            if type(record) is Content:
                held.contents.append(record)
                held.size_bytes += len(record.body) + _OVERHEAD_BYTES
            elif type(record) is RunOpened or type(record) is AgentStarted:
                held.title = held.title or record.title
        self._held[trace_id] = held
        self.held_bytes += held.size_bytes
        while self.held_bytes > self._most_bytes:
            self.forget(next(iter(self._held)))
