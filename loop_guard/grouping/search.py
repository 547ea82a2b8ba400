"""Which run and which agent a call belongs to.

In order: an id that the client gives; the reply that the request says it continues; ids that it echoes
from a reply; its history; a failed call that it repeats; a tool call that it carries out. When in
doubt, a call starts a run of its own: a wrong merge would show one user's text in another's run.
"""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from loop_guard.calls import Message
from loop_guard.grouping import links
from loop_guard.grouping.live import RETRY_US, LiveRuns
from loop_guard.hashes import hash63
from loop_guard.history import History, person_text, spoken
from loop_guard.run_ids import named_trace_id, read_traceparent
from loop_guard.runs import Agent, Run, Tip

REPLIES_TRIED = 3
"""A client may add assistant messages of its own after our last reply."""
CANDIDATES_TRIED = 256
TASK_MIN_CHARS = 40
WINDOW_MIN_CHARS = 80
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
        return bool(request.continues or request.conversation or history.reply_before(history.asked_until()))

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
            one_run = all(tip.agent.run is tips[0].agent.run for tip in tips)
            tip = (tips[-1] if one_run else self._likeliest(tips)) if tips else None
            if tip or history.request.continues:
                return Place(run=tip.agent.run, tip=tip) if tip else None
        end = len(history.keys)  # a paused turn comes back with the reply as its last entry
        for _ in range(REPLIES_TRIED):
            entries = history.reply_before(end)
            if not entries:
                break
            tip = self._by_id(entries)
            if tip is None and archive and self._unknown and archive.may_have_links(self._unknown):
                break  # the owner of these ids may be in the store, and a twin must not take its place
            if tip := tip or self._by_history(entries):
                return Place(run=tip.agent.run, tip=tip, echo=entries)
            end = entries.start
        return None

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

    def _by_history(self, entries: range) -> Tip | None:
        echo, asked = self.history.joined(entries), self.history.keys[: entries.start]
        reply = links.reply_hash(echo)
        prefix, exact, window = links.history_links(self._caller.project, asked, reply)
        twins = self._tips(exact)
        if len(twins) > 1:  # ids that prove nothing by themselves can still tell twins apart
            ids = [call.id for call in echo.calls]
            twins = [tip for tip in twins if ids == [call.call_id for call in tip.span.calls]] or twins
        if tip := self._likeliest(twins):
            return tip
        self._unknown.append(exact)
        alike = self._tips(prefix)
        if tip := self._likeliest([tip for tip in alike if tip.resume.reply == reply]):
            return tip
        if tip := self._likeliest([tip for tip in alike if links.echoes(echo, tip)]):
            return tip
        return self._after_trimming(self._tips(window), echo, asked)

    def _likeliest(self, tips: list[Tip]) -> Tip | None:
        """Among steps with this very history and reply: one that is free, and was asked in the same way."""
        if len(tips) > 1:
            tips = [tip for tip in tips if tip.resume.setting == self.setting and self._same_key(tip)]
        for tip in reversed(tips):
            if not tip.continued and not tip.claims:
                worth_little = (
                    tip.depth == 1 and tip.resume.reply_chars < WINDOW_MIN_CHARS and not tip.span.calls
                )
                return tip if self._same_key(tip) or not worth_little or self._run else None
        # Going on from a step twice (a reply made again, an edited message) takes more than one exchange,
        # or the very request that followed it, whose reply may have been lost.
        for tip in tips:
            resent = tip.span.calls and tip.agent.keys == self.history.keys
            if self._run or ((tip.depth > 1 or resent) and self._same_key(tip)):
                return tip
        return None

    def _after_trimming(self, tips: list[Tip], echo: Message, asked: list[bytes]) -> Tip | None:
        """The client dropped or shortened older messages, so only the last exchange is as it was."""
        said = spoken(asked)
        fitting = []
        for tip in tips:
            if not tip.continued and not tip.claims and self._same_key(tip):
                known = set(tip.agent.keys)
                shared = sum(key in known for key in said)
                long = len(echo.text) + sum(len(call.arguments) for call in echo.calls) >= WINDOW_MIN_CHARS
                same_start = bool(said) and said[0] in known
                if (shared == len(said) and (long or shared > 2)) or (long and (same_start or shared > 2)):
                    fitting.append(tip)
        return fitting[0] if len(fitting) == 1 else None

    def _same_key(self, tip: Tip) -> bool:
        return tip.credential is None or tip.credential == self.credential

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
        waiting = {tip for tip in tips if tip.open and not tip.continued and self._same_key(tip)}
        parent = waiting.pop() if len(waiting) == 1 else None
        if parent and parent.resume.setting == self.setting and history.keys[end - 1] in parent.agent.keys:
            return None  # the parent was asked this very thing, so it may be another user's question
        return Place(run=parent.agent.run, parent=parent) if parent else None
