"""What is known of a live run. It changes only by `Run.apply`, so a reload gives the same state."""

import re
from array import array
from collections import deque
from typing import Any

import msgspec
from msgspec import Struct

from loop_guard.calls import Message
from loop_guard.config.schema import Policy
from loop_guard.edited import EditedHistory, Edits
from loop_guard.progress import Progress
from loop_guard.records import (
    KEY_BYTES,
    AgentStarted,
    AskedCall,
    Edit,
    Event,
    ModelSpan,
    Pruned,
    Record,
    RunOpened,
    ToolSpan,
)
from loop_guard.toolsets import Toolset

HALT = "halt"
"""The subject of a run's stop that comes from a person's stop of its project, or of everything."""


def until_resumed(stop: Event) -> bool:
    """Stops that only a resume of this very run lifts: a person's, and one for a denied tool call."""
    return bool(stop.subject) if stop.rule == "tools" else stop.rule == "human" and stop.subject != HALT


class Resume(Struct, array_like=True, gc=False):
    """`ModelSpan.resume_state`: hashes that tell whether a later request goes on from this step."""

    loose_links: int = 0
    """How many of the span's links, from the first, rest on only a part of the exchange."""
    setting: int = 0
    """Of the instructions."""
    reply: int = 0
    reply_text: int = 0
    reply_chars: int = 0
    aside: int = 0
    """Of the last user text that came in the middle of the agent's work."""
    media: bool = False
    """The history holds images or sound, which some models price above text."""
    other_passes: int = 0
    """When the provider billed several passes: the input tokens of all but the longest."""


_decode_resume = msgspec.msgpack.Decoder(Resume).decode
_split_keys = re.compile(b".{%d}" % KEY_BYTES, re.DOTALL).findall


class Tip:
    """An answered step, as a place from which a later request can go on."""

    def __init__(self, agent: "Agent", span: ModelSpan) -> None:
        self.agent = agent
        self.span = span
        self.resume = _decode_resume(span.resume_state) if span.resume_state else Resume()
        self.ended_us = span.at_us + int(span.duration_ms * 1000)
        self.length = len(agent.keys)
        self.depth = agent.steps
        self.links = span.links
        self.open: dict[str, AskedCall] = {call.span_id: call for call in span.calls}
        self.result_keys: tuple[bytes, ...] = ()
        self.continued = False
        self.successor: Agent | None = None
        # Not in the records, so unknown after a reload:
        self.claims = 0
        self.no_turn_in: int | None = None
        """Of the user text in a request that went on from here and started no turn."""
        self.credential: int | None = None
        self.reply: Message | None = None

    @property
    def is_free(self) -> bool:
        """No call has gone on from here."""
        return not self.continued and not self.claims

    def fits_key(self, credential: int) -> bool:
        return self.credential in (None, credential)


class Agent:
    def __init__(self, run: "Run", started: AgentStarted) -> None:
        self.run = run
        self.number = started.agent
        self.kind = started.kind
        self.name = started.client_id or started.name
        """As `Caller.agent` has it."""
        self.parent_span_id = started.parent_span_id
        parent = None if started.parent_agent is None else run.agents.get(started.parent_agent)
        self.family: int = parent.family if parent else self.number
        """The agent that a person talks to, for a sub-agent or the target of a handoff."""
        self.keys: list[bytes] = []
        self.tips: deque[Tip] = deque()
        self.steps = 0
        self.turn: int = parent.turn if parent else 0
        self.turn_steps = 0
        self.progress = Progress()
        self.failures: dict[str, list[int]] = {}
        """For each tool, the steps at which it has failed since it last worked."""
        self.nudged_at: int | None = None
        self.acts_in_text = False
        self.history_pruned = False
        # Not in the records, so unknown after a reload:
        self.calls_open = 0
        self.retry_link = 0
        self.toolset: Toolset | None = None
        self.large_texts: tuple[tuple[bytes, int], ...] = ()
        """Content keys, each with the least that it counts for in tokens."""
        self.edited: EditedHistory | None = None
        self.notes: dict[str, Any] = {}
        """What findings remember between steps, by rule."""

    def start_afresh(self) -> None:
        self.turn_steps = 0
        self.progress.reset()
        self.failures.clear()
        self.nudged_at = None

    def is_at(self, tip: Tip | None) -> bool:
        """It has taken no step since this one."""
        return bool(self.tips) and self.tips[-1] is tip

    def tip_of(self, step: int) -> Tip | None:
        for tip in reversed(self.tips):
            if tip.span.step == step:
                return tip
        return None


class Run:
    def __init__(self, opened: RunOpened) -> None:
        self.trace_id = opened.trace_id
        self.project = opened.project
        self.clock_from_us = self.seen_us = opened.at_us
        self.agents: dict[int, Agent] = {}
        self.next_agent = 0
        self.has_main = False
        self.steps = 0
        self.turns = 0
        self.tokens = 0
        self.spent_nusd = 0
        self.step_costs = array("q")
        """Negative where the cost is unknown."""
        self.granted_nusd = 0
        self.granted_steps = 0
        self.stop: Event | None = None
        self.told: set[tuple[str, str, str]] = set()
        """Events that are worth telling once: kind, rule, subject."""
        self.tools_used: dict[str, int] = {}
        """The step that first asked for each."""
        self.edits = Edits()
        # Not in the records:
        self.visitors = 0
        """Calls that have been placed here and have not ended, waiting ones too."""
        self.in_flight = 0
        self.held_nusd = 0
        self.held_tokens = 0
        self.stored: set[bytes] = set()

    def cost_of(self, steps: tuple[int, ...]) -> int | None:
        costs = [self.step_costs[step - 1] for step in set(steps) if 0 < step <= len(self.step_costs)]
        return sum(costs) if costs and min(costs) >= 0 else None

    def lift_stop(self, agent: Agent, admitted_us: int) -> None:
        """A limit's stop ends when a later call gets through."""
        stop = self.stop
        if stop and not until_resumed(stop) and admitted_us > stop.at_us and agent.kind != "side":
            self.stop = None

    def apply(self, record: Record, policy: Policy) -> None:
        if isinstance(record, ModelSpan):
            self._model_span(record)
        elif isinstance(record, ToolSpan):
            self._tool_span(record, policy)
        elif isinstance(record, AgentStarted):
            self._agent_started(record)
        elif isinstance(record, Edit):
            self.edits.add(record)
        elif isinstance(record, Event):
            self._event(record)
        elif isinstance(record, Pruned):
            for agent in self.agents.values():
                agent.history_pruned = True

    def _agent_started(self, started: AgentStarted) -> None:
        agent = self.agents[started.agent] = Agent(self, started)
        self.next_agent = max(self.next_agent, started.agent + 1)
        self.has_main |= started.kind == "main"
        if started.kind == "handoff" and started.parent_agent in self.agents:
            parent = self.agents[started.parent_agent]
            # Two agents that hand a task back and forth are one loop.
            agent.turn_steps, agent.progress = parent.turn_steps, parent.progress
            if parent.tips:
                parent.tips[-1].successor = agent

    def _model_span(self, span: ModelSpan) -> None:
        self.tokens += span.input_tokens + span.output_tokens
        self.spent_nusd += span.cost_nusd or 0
        agent = self.agents.get(span.agent)
        if agent and span.kind != "unmetered":
            self.lift_stop(agent, span.at_us)
        if not span.step:
            return
        self.steps = max(self.steps, span.step)
        if (missing := span.step - len(self.step_costs) - 1) > 0:  # pruned from the store
            self.step_costs.extend([-1] * missing)
        self.step_costs.append(-1 if span.cost_nusd is None else span.cost_nusd)
        self.turns = max(self.turns, span.turn)
        for call in span.calls:
            self.tools_used.setdefault(call.name, span.step)
        if agent is None:
            return
        if span.new_turn:
            agent.start_afresh()
        elif span.compacted:  # after a summary an agent rightly reads its files again
            agent.progress.reset()
        agent.turn = span.turn
        agent.steps += 1
        agent.turn_steps += 1
        agent.keys[span.prompt_keep :] = _split_keys(span.prompt_added)
        if agent.tips:
            agent.tips[-1].continued = True
        agent.tips.append(Tip(agent, span))

    def _tool_span(self, span: ToolSpan, policy: Policy) -> None:
        self.tools_used.setdefault(span.name, span.step)
        agent = self.agents.get(span.agent)
        if agent is None:
            return
        span.repeats_step = agent.progress.observe(span, policy.polls(span.name))
        agent.acts_in_text |= span.in_text
        if span.failed:
            agent.failures.setdefault(span.name, []).append(span.step)
        elif agent.failures:
            agent.failures.pop(span.name, None)
        if tip := agent.tip_of(span.step):
            tip.open.pop(span.span_id, None)
            tip.result_keys += (span.result_key,)

    def _event(self, event: Event) -> None:
        if event.kind == "stop":
            if not self.stop or not until_resumed(self.stop):
                self.stop = event
        elif event.kind == "resume":
            self.stop = None
            self.granted_nusd += event.granted_nusd
            self.granted_steps += event.granted_steps
            self.clock_from_us = event.at_us
            for agent in self.agents.values():
                agent.start_afresh()
        elif event.kind == "nudge" and event.agent in self.agents:
            agent = self.agents[event.agent]
            agent.nudged_at = agent.steps
            agent.progress.forgive()
        else:
            self.told.add((event.kind, event.rule, event.subject))
