"""Which run and which agent a call belongs to.

In order: an id that the client gives; the reply that the request says it continues; ids that it echoes
from a reply; its history; a failed call that it repeats; a tool call that it carries out. When in
doubt, a call starts a run of its own: a wrong merge would show one user's text in another's run.
"""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from loop_guard.grouping import links
from loop_guard.grouping.by_history import ByHistory
from loop_guard.grouping.live import RETRY_US, LiveRuns
from loop_guard.hashes import hash63
from loop_guard.history import History, person_text, spoken
from loop_guard.run_ids import named_trace_id, read_traceparent
from loop_guard.runs import Agent, Run, Tip

REPLIES_TRIED = 3
"""A client may add assistant messages of its own after our last reply."""
CANDIDATES_TRIED = 256
TASK_MIN_CHARS = 40
_NOTHING = LiveRuns()

LoopSign = Literal["", "tools", "stream"]
"""What every call of a client's loop has and its errands lack, where no header tells them apart."""


class Caller(Struct, kw_only=True, gc=False):
    """What a call's URL and headers say."""

    project: str
    run_id: str = ""
    session: str = ""
    agent: str = ""
    parent_agent: str = ""
    agent_name: str = ""
    side: bool = False
    loop_sign: LoopSign = ""
    compacting: bool = False
    traceparent: str = ""
    client: str = ""
    credentials: tuple[str, ...] = ()


class Archive(Protocol):
    """Whether the store may know more than memory does. It never says no wrongly."""

    def may_have_run(self, trace_id: str) -> bool: ...

    def may_have_links(self, links: Sequence[int]) -> bool: ...


class Missing(Struct):
    """Load this run, or the runs with these links, and ask again."""

    trace_id: str = ""
    links: Sequence[int] = ()


class Place(Struct, kw_only=True):
    run: Run | None = None
    tip: Tip | None = None
    """The step that the request goes on from."""
    echo: range = range(0)
    """The entries that echo that step's reply."""
    agent: Agent | None = None
    """With no tip: the agent whose failed first call this repeats."""
    parent: Tip | None = None
    """With no tip: the step whose open tool call this carries out."""
    unless: int = 0
    """When the tip is a guess: a link that would lead to the right one, which may be in the store."""


class Search:
    """One call's search. Each link that found nothing is noted, for the store to be asked."""

    def __init__(
        self, live: LiveRuns, caller: Caller, history: History, system_key: bytes, now_us: int
    ) -> None:
        self._live, self._caller, self._now_us = live, caller, now_us
        self.history, self.system_key = history, system_key
        self.setting = links.setting(history, system_key)
        self.credential = hash63("\0".join(caller.credentials))
        name = caller.run_id or caller.session
        self.named_id = named_trace_id(caller.project, name) if name else ""
        self._run: Run | None = None
        self._unknown: list[int] = []

    def place(self, archive: Archive | None) -> Place | Missing:
        """With no archive, memory is taken to be all there is."""
        if self.named_id:
            self._run = self._live.by_id.get(self.named_id)
            if self._run is None:
                return Missing(self.named_id) if archive and archive.may_have_run(self.named_id) else Place()
            archive = None
        self._unknown = []
        place = self._continuation(archive) or self._retry()
        if place is None and archive and archive.may_have_links(self._unknown):
            return Missing(links=self._unknown)
        if place and place.unless and archive and archive.may_have_links([place.unless]):
            return Missing(links=[place.unless])
        place = place or self._in_named_run() or self._delegation() or Place(run=self._run)
        if not place.run and archive:
            outer, _ = read_traceparent(self._caller.traceparent) or ("", "")
            if outer and outer not in self._live.by_id and archive.may_have_run(outer):
                return Missing(outer)
        return place

    def every_link(self) -> list[int]:
        """All that could lead to this call's run, the surest first: what a search of nothing asks for."""
        live, self._live, self._unknown = self._live, _NOTHING, []
        self._continuation(None)
        self._retry()
        self._delegation()
        self._live = live
        return list(dict.fromkeys(self._unknown))

    @property
    def goes_on(self) -> bool:
        """The request holds a reply, or names one."""
        history, request = self.history, self.history.request
        names_one = request.continues or request.conversation or request.resumes
        return bool(names_one or history.reply_before(history.asked_until()))

    def retry_link(self) -> int:
        return links.retry_link(self._caller.project, self.history.request, self.credential)

    def _tips(self, link: int) -> list[Tip]:
        tips = self._live.tips.get(link)
        if not tips:
            self._unknown.append(link)
            return []
        if self._run:
            return [tip for tip in tips if tip.agent.run is self._run]
        return tips[-CANDIDATES_TRIED:]

    def _continuation(self, archive: Archive | None) -> Place | None:
        history, project = self.history, self._caller.project
        if named := history.request.continues or history.request.conversation:
            tips = self._tips(links.id_link(project, named))
            tip = self._owner(tips) if tips else None
            if tip or history.request.continues:
                return Place(run=tip.agent.run, tip=tip) if tip else None
        end = len(history.keys)  # a paused turn comes back with the reply as its last entry
        if history.request.resumes and (tips := self._tips(links.id_link(project, history.request.resumes))):
            return Place(run=tips[-1].agent.run, tip=tips[-1], echo=range(end, end))
        for _ in range(REPLIES_TRIED):
            entries = history.reply_before(end)
            if not entries:
                break
            if tip := self._by_id(entries):
                return Place(run=tip.agent.run, tip=tip, echo=self._first_part(entries, tip))
            if archive and self._unknown and archive.may_have_links(self._unknown):
                break  # the owner of these ids may be in the store, and a twin must not take its place
            if place := self._by_history(entries):
                return place
            end = entries.start
        return None

    def _owner(self, tips: list[Tip]) -> Tip | None:
        """Of a reply's id, which a cache or a test double may have given to several runs."""
        if any(tip.agent.run is not tips[0].agent.run for tip in tips):
            tips = [t for t in tips if t.resume.setting == self.setting and t.fits_key(self.credential)]
            tips = [tip for tip in tips if tip.is_free] or [tip for tip in tips if tip.depth > 1][:1]
        return tips[-1] if tips else None

    def _first_part(self, entries: range, tip: Tip) -> range:
        """Of a reply whose calls the client sends back one by one, each with its result."""
        for _ in range(len(self.history.joined(entries).calls), len(tip.span.calls)):
            earlier = self.history.reply_before(entries.start)
            if self._by_id(earlier) is not tip:
                break
            entries = earlier
        return entries

    def _by_id(self, entries: range) -> Tip | None:
        for index in reversed(entries):
            message = self.history.message(index)
            ids = links.unique_ids(message)
            for an_id in (message.ref, *ids) if message.ref else ids:
                tips = self._tips(links.id_link(self._caller.project, an_id))
                if len(tips) == 1:
                    return tips[0]
                if tips:  # a cache or a test double gave this id more than once, so it proves nothing
                    return None
        return None

    def _by_history(self, entries: range) -> Place | None:
        asker = links.Asker(self._caller.project, self.setting, self.credential)
        match = ByHistory(self.history, entries, asker, self._tips, self._run is not None)
        if tip := match.find():
            unless = match.exact_link if match.is_guess else 0
            return Place(run=tip.agent.run, tip=tip, echo=entries, unless=unless)
        self._unknown.append(match.exact_link)  # its twins in memory may all be taken
        return None

    def _retry(self) -> Place | None:
        link = self.retry_link()
        self._unknown.append(link)
        for agent in self._live.retries.get(link, ()):
            run = agent.run
            if run is self._run or (not self._run and (run.stop or self._now_us - run.seen_us < RETRY_US)):
                return Place(run=run, agent=agent)
        return None

    def _in_named_run(self) -> Place | None:
        """The run is certain, so a history that was rewritten past recognition may still be followed."""
        history, request = self.history, self.history.request
        if self._run is None or self._caller.side or request.kind == "embed":
            return None
        entries = history.reply_before(history.asked_until())
        if not entries and not request.continues:
            return None
        opening = spoken(history.keys)[:1]
        tips = [
            agent.tips[-1]
            for agent in self._run.agents.values()
            if agent.tips and agent.kind != "side" and not agent.calls_open
            if agent.tips[-1].resume.setting == self.setting or spoken(agent.keys)[:1] == opening
        ]
        tip = max(tips, key=lambda t: (t.agent.name == self._caller.agent, t.span.step), default=None)
        return Place(run=self._run, tip=tip, echo=entries) if tip else None

    def _delegation(self) -> Place | None:
        history = self.history
        end = history.asked_until()
        if self._run or not end or history.request.kind == "embed" or history.reply_before(end):
            return None
        task = person_text(history.message(end - 1))
        if len(task) < TASK_MIN_CHARS:
            return None
        tips = self._tips(links.task_link(self._caller.project, task))
        waiting = {tip for tip in tips if tip.open and not tip.continued and tip.fits_key(self.credential)}
        parent = waiting.pop() if len(waiting) == 1 else None
        if parent and parent.resume.setting == self.setting and history.keys[end - 1] in parent.agent.keys:
            return None  # the parent was asked this very thing, so it may be another user's question
        return Place(run=parent.agent.run, parent=parent) if parent else None
