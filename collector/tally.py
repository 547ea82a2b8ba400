"""Folds a run's records into its `RunRow`, and decides its state."""

from msgspec import Struct, field, msgpack
from xxhash import xxh3_64_intdigest

from collector.summary import TOTALS, RunRow, RunState
from loop_guard import records as r

MAX_NAMES = 256
"""Of tools, models or rules in one row. A model can make up tool names without end."""


class Pending(Struct, omit_defaults=True, gc=False):
    """What the run's later records are read against."""

    calls: dict[str, r.CallStarted] = field(default_factory=dict)
    side_agents: set[int] = field(default_factory=set)
    awaiting: dict[int, int] = field(default_factory=dict)
    """By agent: its step that still has no result."""
    sub_agents: dict[str, int] = field(default_factory=dict)
    """By the tool span that waits for it."""
    approvals: set[str] = field(default_factory=set)
    findings: set[int] = field(default_factory=set)
    continues: bool = False
    failed: bool = False
    stopped_us: int = 0


_PENDING = msgpack.Decoder(Pending)
_SHARED_FIELDS = set(r.ReportedSpan.__struct_fields__) & set(r.ModelSpan.__struct_fields__)


class Tally:
    def __init__(self, row: RunRow) -> None:
        self.row = row
        self.pending = _PENDING.decode(row.pending) if row.pending else Pending()

    def add(self, seq: int, record: r.Record) -> None:
        row = self.row
        row.last_seq = seq
        end_us = record.at_us
        match record:
            case r.Content():
                row.pruned = ""  # a refused call brings content and no span
                return
            case r.CallStarted():
                self.pending.calls[record.span_id] = record
                self._note_call(record)
            case r.ModelSpan():
                end_us += int(record.duration_ms * 1000)
                self._add_model_span(record)
            case r.ToolSpan():
                end_us += int(record.duration_ms * 1000)
                self._add_tool_span(record)
            case r.ReportedSpan():
                end_us += int(record.duration_ms * 1000)
                self._add_reported_span(record, seq)
            case r.RunOpened():
                row.project = record.project
                row.title, row.client, row.session = record.title, record.client, record.session
                row.grouped_by, row.succeeded = record.grouped_by, record.succeeded
            case r.AgentStarted():
                self._add_agent(record)
            case r.Event():
                self._add_event(record)
                if record.rule == "human" and self._state() != "running":
                    return  # a person's act on a run at rest does not make it longer
            case r.Finding():
                self.pending.findings.add(xxh3_64_intdigest(f"{record.rule} {record.subject}".encode()))
                row.finding_rules = _with(row.finding_rules, record.rule)
            case r.Pruned():
                end_us += round(record.duration_ms * 1000)
                self._take_totals(record)
            case r.Audit():
                return
        if record.at_us < row.first_us:
            row.first_us = record.at_us
        if end_us > row.last_us:
            row.last_us = end_us

    def settle(self) -> RunRow:
        row = self.row
        row.state = self._state()
        row.calls_in_flight = len(self.pending.calls)
        row.findings = len(self.pending.findings)
        row.pending = msgpack.encode(self.pending)
        return row

    def _state(self) -> RunState:
        pending = self.pending
        if self.row.stop_reason is not None:
            return "stopped"
        if pending.approvals:
            return "waiting"
        if any(call.agent not in pending.side_agents for call in pending.calls.values()):
            return "running"
        if pending.failed:
            return "error"
        return "running" if pending.continues or pending.awaiting else "finished"

    def _decides_stop(self, agent: int) -> bool:
        """An errand does only in a run of nothing else, such as one of images or embeddings."""
        side_agents = self.pending.side_agents
        return agent not in side_agents or len(side_agents) == self.row.agents

    def _note_call(self, call: r.CallStarted | r.ModelSpan) -> None:
        if call.at_us > self.pending.stopped_us and self._decides_stop(call.agent):
            self.row.stop_reason = None

    def _add_model_span(self, span: r.ModelSpan) -> None:
        row, pending = self.row, self.pending
        pending.calls.pop(span.span_id, None)
        row.pruned = ""
        if span.kind == "unmetered":
            row.unmetered_calls += 1
            return
        self._add_usage(span)
        self._note_call(span)
        if span.agent in pending.side_agents:
            return
        pending.failed = span.outcome != "ok"
        if span.step:
            pending.continues = span.continues
            if span.continues:
                pending.awaiting[span.agent] = span.step
            else:
                pending.awaiting.pop(span.agent, None)

    def _add_usage(self, span: r.ModelSpan) -> None:
        row = self.row
        row.steps += span.step > 0
        row.model_calls += 1
        row.failed_calls += span.outcome != "ok"
        row.estimated_calls += span.usage_estimated
        row.input_tokens += span.input_tokens
        row.output_tokens += span.output_tokens
        row.cache_read_tokens += span.cache_read_tokens
        row.cache_write_tokens += span.cache_write_tokens
        row.reasoning_tokens += span.reasoning_tokens
        row.saved_tokens += span.saved_tokens
        row.saved_nusd += span.saved_nusd
        row.models = _with(row.models, span.model)
        for call in span.calls:
            row.tools = _with(row.tools, call.name)
        if span.cost_nusd is None:
            row.unpriced_calls += 1
            return
        row.cost_nusd = (row.cost_nusd or 0) + span.cost_nusd
        row.input_nusd += span.input_nusd
        row.cache_read_nusd += span.cache_read_nusd
        row.cache_write_nusd += span.cache_write_nusd
        row.output_nusd += span.output_nusd

    def _add_reported_span(self, span: r.ReportedSpan, seq: int) -> None:
        row = self.row
        row.reported_spans += 1
        row.pruned = ""
        if seq == row.first_seq:
            row.grouped_by = "otlp"
        if row.grouped_by == "otlp" or (row.grouped_by == "import" and not row.agents):
            row.client = row.client or span.service
            if not row.title or not span.parent_span_id:
                row.title, self.pending.failed = span.name, span.failed and not span.parent_span_id
        if span.counted:
            usage = {name: getattr(span, name) for name in _SHARED_FIELDS}
            outcome: r.Outcome = "error" if span.failed else "ok"
            self._add_usage(r.ModelSpan(**usage, step=int(not span.failed), outcome=outcome))
            row.reported_calls += 1
            row.reported_steps += not span.failed
            row.reported_input_tokens += span.input_tokens
            row.reported_output_tokens += span.output_tokens
            row.reported_nusd += span.cost_nusd or 0

    def _add_tool_span(self, span: r.ToolSpan) -> None:
        row, pending = self.row, self.pending
        row.tool_calls += 1
        row.failed_tool_calls += span.failed
        row.tools = _with(row.tools, span.name)
        if pending.awaiting.get(span.agent) == span.step:
            del pending.awaiting[span.agent]
        # A sub-agent can end on a tool call that nothing answers. Its parent's result is its end.
        if span.span_id in pending.sub_agents:
            pending.awaiting.pop(pending.sub_agents.pop(span.span_id), None)

    def _take_totals(self, pruned: r.Pruned) -> None:
        row, pending, spans_here = self.row, self.pending, _span_count(self.row)
        for name in pruned.totals.keys() & TOTALS:
            setattr(row, name, pruned.totals[name])
        row.pruned_spans += max(0, _span_count(row) - spans_here)
        row.client, row.stop_reason = pruned.client, pruned.stop_reason
        row.models, row.tools = pruned.models[:MAX_NAMES], pruned.tools[:MAX_NAMES]
        pending.failed, pending.continues = pruned.state == "error", pruned.state == "running"
        pending.awaiting.clear()

    def _add_agent(self, started: r.AgentStarted) -> None:
        self.row.agents += 1
        self.row.title = started.title or self.row.title
        if started.kind == "side":
            self.pending.side_agents.add(started.agent)
        elif started.kind == "sub" and started.parent_span_id:
            self.pending.sub_agents[started.parent_span_id] = started.agent
        elif started.kind == "handoff" and started.parent_agent is not None:
            self.pending.awaiting.pop(started.parent_agent, None)

    def _add_event(self, event: r.Event) -> None:
        match event.kind:
            case "stop" if event.rule in ("human", "tools") or self._decides_stop(event.agent):
                self.row.stop_reason = event.rule
                self.pending.stopped_us = event.at_us
            case "note" if event.rule == "capture":  # until now its title was not kept
                self.row.title = self.row.title or event.excerpt
            case "resume":
                self.row.stop_reason = None
            case "wait":
                self.pending.approvals.add(event.ref)
            case "approve" | "deny":
                self.pending.approvals.discard(event.ref)


def _span_count(row: RunRow) -> int:
    return row.model_calls + row.unmetered_calls + row.tool_calls + row.reported_spans - row.reported_calls


def _with(names: tuple[str, ...], name: str) -> tuple[str, ...]:
    return names if name in names or not name or len(names) >= MAX_NAMES else (*names, name)
