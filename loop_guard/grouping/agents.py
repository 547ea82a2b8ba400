"""Structure inside a run: whether a call goes on with an agent or starts one, and of what kind."""

from msgspec import Struct

from loop_guard.grouping.search import Caller, Place
from loop_guard.history import SUMMARY, History, person_text
from loop_guard.records import AgentKind, AgentStarted
from loop_guard.runs import Agent, Run, Tip
from loop_guard.toolsets import parse_arguments, strings_in

HANDOFF_PREFIX = "transfer_to_"
ERRANDS = "other calls"
"""The one side agent that takes a run's embeddings and unmetered calls."""
SUMMARY_MIN_CHARS = 200


class Part(Struct):
    """An agent that exists, or the record that starts one."""

    agent: Agent | AgentStarted
    compacted: bool = False


class Casting:
    def __init__(
        self, run: Run, caller: Caller, history: History, setting: int, tools_key: bytes, at_us: int
    ):
        self._run, self._caller, self._history = run, caller, history
        self._setting, self._tools_key, self._at_us = setting, tools_key, at_us

    def errand(self) -> Part:
        for agent in self._run.agents.values():
            if agent.name == ERRANDS and agent.kind == "side":
                return Part(agent)
        return self._start("side", ERRANDS)

    def part(self, place: Place) -> Part:
        caller = self._caller
        if place.tip:
            return self._going_on(place.tip)
        if place.agent:
            return Part(place.agent)
        if caller.side:
            return self._start("side", caller.agent)
        if not self._run.has_main:
            return self._start("main", caller.agent)
        if compacted := self._compacted():
            return Part(compacted, compacted=True)
        return self._newcomer(place.parent)

    def _going_on(self, tip: Tip) -> Part:
        agent, caller = tip.agent, self._caller
        if caller.side and agent.kind != "side":
            return self._start("side", caller.agent, agent)
        if caller.agent and caller.agent != agent.name:  # a fork, or a handoff that the client names
            return self._retried(caller.agent) or self._newcomer(tip)
        if (tip.resume.setting, tip.span.tools_key) != (self._setting, self._tools_key):
            for call in tip.span.calls:
                if call.name.startswith(HANDOFF_PREFIX):
                    name = caller.agent or call.name.removeprefix(HANDOFF_PREFIX)
                    return (
                        Part(tip.successor)
                        if tip.successor
                        else self._start("handoff", name, agent, call.span_id)
                    )
        summaries = [key for key in self._history.keys if key[0] == SUMMARY]
        return Part(agent, compacted=any(key not in agent.keys for key in summaries))

    def _retried(self, name: str) -> Part | None:
        waiting = (
            a for a in self._run.agents.values() if a.name == name and not a.steps and not a.calls_open
        )
        return next(map(Part, waiting), None)

    def _newcomer(self, parent: Tip | None) -> Part:
        caller, history = self._caller, self._history
        end = history.asked_until()
        task = person_text(history.message(end - 1)) if end else ""
        newest = [agent.tips[-1] for agent in self._run.agents.values() if agent.tips]
        waiting = [parent] if parent else [tip for tip in newest if tip.open]
        taken = {agent.parent_span_id for agent in self._run.agents.values()}
        calls = [(tip, span_id, name) for tip in waiting for span_id, name in _calls_for(task, tip)]
        if not calls and (
            caller.agent or parent
        ):  # certainly a sub-agent, and only one call can have begun it
            calls = [(tip, span_id, call.name) for tip in waiting for span_id, call in tip.open.items()]
            calls = calls if len(calls) == 1 else []
        if calls:
            tip, span_id, name = min(calls, key=lambda call: call[1] in taken)
            return self._start("sub", caller.agent or name, tip.agent, span_id)
        if not caller.agent:
            return self._start("separate", "")
        agents = list(self._run.agents.values())
        named = next((a for a in agents if caller.parent_agent and a.name == caller.parent_agent), None)
        main = next((a for a in agents if a.kind == "main"), None)
        return self._start("sub", caller.agent, parent.agent if parent else named or main)

    def _compacted(self) -> Agent | None:
        """A new history under the same instructions, which holds a summary that we saw being written."""
        history = self._history
        newest = [agent.tips[-1] for agent in self._run.agents.values() if agent.tips]
        alike = [
            tip
            for tip in newest
            if tip.agent.kind != "side" and tip.depth > 1 and tip.length > len(history.keys)
            if self._caller.agent == tip.agent.name or (not self._caller.agent and tip.agent.kind != "sub")
            if tip.resume.setting == self._setting
            or (self._tools_key and tip.span.tools_key == self._tools_key)
        ]
        if not alike:
            return None
        if not any(key[0] == SUMMARY for key in history.keys):
            opening = "".join(history.message(i).text for i in range(len(history.keys)))
            texts = [
                tip.reply.text for tip in newest if tip.reply and len(tip.reply.text) >= SUMMARY_MIN_CHARS
            ]
            # Clients wrap the summary in words of their own and take off its tags.
            if not any(text[-160:-40] in opening for text in texts):
                return None
        return max(alike, key=lambda tip: tip.span.step).agent

    def _start(self, kind: AgentKind, name: str, parent: Agent | None = None, span_id: str = "") -> Part:
        run, number = self._run, parent.number if parent else None
        return Part(
            AgentStarted(run.trace_id, run.project, self._at_us, run.next_agent, kind, name, number, span_id)
        )


def _calls_for(task: str, tip: Tip) -> list[tuple[str, str]]:
    """Span id and name of each open call with an argument that the task is, or is built around."""
    found = []
    for asked, call in zip(tip.span.calls, tip.reply.calls if tip.reply and task else (), strict=False):
        texts = (text.strip() for text in strings_in(parse_arguments(call)))
        if asked.span_id in tip.open and any(t == task or (len(t) >= 40 and t in task) for t in texts):
            found.append((asked.span_id, asked.name))
    return found
