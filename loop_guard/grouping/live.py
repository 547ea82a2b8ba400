"""The runs in memory, found by trace id or by link. Bounded: what is dropped is reloaded on return."""

from collections import OrderedDict
from collections.abc import Sequence

from loop_guard.config.schema import Policy
from loop_guard.records import AgentStarted, Event, ModelSpan, Record, RunOpened
from loop_guard.runs import Agent, Run, Tip, until_resumed

MAX_RUNS = 10_000
MAX_AGENTS = 1_000
"""In one run. Past it, those that have finished are forgotten, oldest first."""
IDLE_US = 30 * 60 * 1_000_000
RETRY_US = 15 * 60 * 1_000_000
TIPS = 16
"""How far back a client can rewind and still be known, by an id that it echoes or its exact history."""
LOOSE_TIPS = 2


class LiveRuns:
    def __init__(self, max_runs: int = MAX_RUNS) -> None:
        self.by_id: OrderedDict[str, Run] = OrderedDict()
        self.tips: dict[int, list[Tip]] = {}
        self.retries: dict[int, list[Agent]] = {}
        self._max_runs = max_runs

    def open(self, opened: RunOpened) -> Run:
        while len(self.by_id) >= self._max_runs:
            oldest = next((run for run in self.by_id.values() if not run.visitors), None)
            if oldest is None:
                break
            self.drop(oldest)
        run = self.by_id[opened.trace_id] = Run(opened)
        return run

    def restore(self, records: Sequence[Record], policy: Policy, now_us: int) -> None:
        """Brings a stored run back, unless another call already has."""
        opened = next((record for record in records if isinstance(record, RunOpened)), None)
        if opened and opened.trace_id not in self.by_id:
            run = self.open(opened)
            run.seen_us = now_us
            for record in records:
                self.replay(run, record, policy)
            long_ago = now_us - max(record.at_us for record in records) > RETRY_US
            if long_ago and not opened.session and not (run.stop and until_resumed(run.stop)):
                for agent in run.agents.values():  # the same request is by now a new task
                    self.forget_retry(agent)

    def replay(self, run: Run, record: Record, policy: Policy) -> None:
        """Applies a record that an earlier process made, or another proxy."""
        self.apply(run, record, policy)
        if isinstance(record, Event) and record.rule == "tools" and record.kind in ("stop", "deny"):
            self._expect_resend(run.agents.get(record.agent))

    def apply(self, run: Run, record: Record, policy: Policy) -> None:
        run.apply(record, policy)
        if isinstance(record, ModelSpan) and (agent := run.agents.get(record.agent)):
            if record.step:
                self._index_newest(agent)
            elif record.links:
                self.expect_retry(agent, record.links[0])
        elif isinstance(record, AgentStarted) and len(run.agents) > MAX_AGENTS:
            idle = [a for a in run.agents.values() if not a.calls_open and a.number != record.agent]
            idle.sort(key=lambda a: a.kind == "main" or bool(a.tips and a.tips[-1].span.continues))
            for agent in idle[: MAX_AGENTS // 4]:
                self._unindex(run.agents.pop(agent.number))

    def touch(self, run: Run, now_us: int) -> None:
        run.seen_us = now_us
        self.by_id.move_to_end(run.trace_id)

    def add_links(self, tip: Tip, links: Sequence[int]) -> None:
        """Links that are not stored, and that last only while the tip is one of the newest."""
        tip.links = (*links, *tip.links)
        tip.resume.loose_links += len(links)
        for link in links:
            self.tips.setdefault(link, []).append(tip)

    def expect_retry(self, agent: Agent, link: int) -> None:
        self.forget_retry(agent)
        agent.retry_link = link
        self.retries.setdefault(link, []).append(agent)

    def forget_retry(self, agent: Agent) -> None:
        if agent.retry_link:
            waiting = self.retries[agent.retry_link]
            waiting.remove(agent)
            if not waiting:
                del self.retries[agent.retry_link]
            agent.retry_link = 0

    def drop_idle(self, now_us: int) -> None:
        idle = []
        for run in self.by_id.values():
            if run.seen_us > now_us - IDLE_US:
                break
            if not run.visitors:
                idle.append(run)
        for run in idle:
            self.drop(run)

    def drop(self, run: Run) -> None:
        del self.by_id[run.trace_id]
        for agent in run.agents.values():
            self._unindex(agent)
        run.agents.clear()

    def _expect_resend(self, agent: Agent | None) -> None:
        """The last link of a step whose reply was withheld is that of its request."""
        if agent and agent.tips and agent.tips[-1].links:
            self.expect_retry(agent, agent.tips[-1].links[-1])

    def _index_newest(self, agent: Agent) -> None:
        self.forget_retry(agent)
        tips = agent.tips
        for link in tips[-1].links:
            self.tips.setdefault(link, []).append(tips[-1])
        if len(tips) > LOOSE_TIPS:
            older = tips[-1 - LOOSE_TIPS]
            older.reply = None
            self._unlink(older, older.resume.loose_links)
        if len(tips) > TIPS:
            oldest = tips.popleft()
            self._unlink(oldest, len(oldest.links))

    def _unindex(self, agent: Agent) -> None:
        self.forget_retry(agent)
        while agent.tips:
            tip = agent.tips.pop()
            self._unlink(tip, len(tip.links))

    def _unlink(self, tip: Tip, count: int) -> None:
        for link in tip.links[:count]:
            linked = self.tips[link]
            if len(linked) == 1:
                del self.tips[link]
            else:
                linked.remove(tip)
        tip.links = tip.links[count:]
