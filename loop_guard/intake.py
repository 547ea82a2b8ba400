"""Places a call: finds or opens its run and agent, and works out what is new in it."""

from functools import lru_cache

from loop_guard import edits
from loop_guard.arrival import Arrival, Incoming
from loop_guard.calls import Message, Reader, Request
from loop_guard.config.file import near_project
from loop_guard.config.schema import Config, Policy
from loop_guard.expected_input import estimate_input
from loop_guard.grouping.agents import Casting, note_purpose, title_of
from loop_guard.grouping.live import LiveRuns
from loop_guard.grouping.search import Archive, Caller, Missing, Place, Search
from loop_guard.history import History, Recogniser, common_length, stored_form
from loop_guard.records import AgentStarted, Content, Event, GroupedBy, Record, RunOpened
from loop_guard.results import read_tail
from loop_guard.run_ids import is_named, new_span_id, new_trace_id, read_traceparent, tightened
from loop_guard.runs import Run
from loop_guard.toolsets import Toolsets

MAX_STORED_KEYS = 20_000


class Intake:
    def __init__(self, live: LiveRuns) -> None:
        self._live = live
        self._recogniser = Recogniser()
        self._toolsets = Toolsets()

    def search(self, incoming: Incoming, now_us: int) -> Search:
        """For asking where `place` would put a call. It changes no run."""
        caller, request = incoming.caller, incoming.request
        if caller.loop_sign or caller.compacting:
            note_purpose(incoming)
        system_key = _system(request)[0] if request.system else b""
        return Search(self._live, caller, self._recogniser.read(request), system_key, now_us)

    def place(
        self, incoming: Incoming, config: Config, now_us: int, archive: Archive | None
    ) -> Arrival | Missing:
        search = self.search(incoming, now_us)
        caller, request, history, setting = incoming.caller, incoming.request, search.history, search.setting
        place = search.place(archive)
        if isinstance(place, Missing):
            return place

        facts: list[Record] = []
        policy = tightened(config.policy(caller.project), caller.run_id)
        run = place.run or self._open(caller, search.named_id, history, config, now_us, facts)
        self._live.touch(run, now_us)
        tip, partial = place.tip, bool(request.continues or request.conversation)
        toolset = self._toolsets.read(request) or (tip.agent.toolset if tip and partial else None)
        casting = Casting(run, caller, history, setting, toolset.key if toolset else b"", now_us)
        part = casting.errand() if incoming.kind in ("embed", "unmetered") else casting.part(place)
        if isinstance(agent := part.agent, AgentStarted):
            self._live.apply(run, agent, policy)
            facts.append(agent)
            agent = run.agents[agent.agent]
        keys = _whole_history(history, place) if partial else history.keys
        extends = partial and not place.echo and agent.is_at(tip)
        arrival = Arrival(
            agent=agent,
            at_us=now_us,
            model=request.model,
            run=run,
            policy=policy,
            incoming=incoming,
            request=request,
            history=history,
            span_id=new_span_id(),
            tip=tip,
            echo=place.echo,
            keys=keys,
            keep=len(agent.keys) if extends else common_length(agent.keys, keys),
            system_key=search.system_key,
            toolset=toolset,
            setting=setting,
            credential=search.credential,
            compacted=part.compacted,
            facts=facts,
        )
        self._live.forget_retry(agent)
        read_tail(arrival)
        self._note_results(arrival)
        (note_history if agent.history_pruned else _note_content)(arrival)
        agent.history_pruned = False
        estimate_input(arrival)
        return arrival

    def _open(
        self,
        caller: Caller,
        named_id: str,
        history: History,
        config: Config,
        now_us: int,
        facts: list[Record],
    ) -> Run:
        grouped_by: GroupedBy = "id" if caller.run_id else "session" if caller.session else "history"
        trace_id, (outer, parent_span) = named_id, read_traceparent(caller.traceparent) or ("", "")
        if outer and not trace_id and outer not in self._live.by_id and not is_named(outer):
            trace_id, outer, grouped_by = outer, "", "traceparent"
        opened = RunOpened(
            trace_id or new_trace_id(),
            caller.project,
            now_us,
            title="" if caller.side else title_of(history),
            grouped_by=grouped_by,
            client=caller.client,
            parent_span_id=parent_span,
            linked_trace_id=outer,
            session=caller.run_id or caller.session,
        )
        facts.append(opened)
        if caller.project not in config.projects and (meant := near_project(config, caller.project)):
            message = (
                f'Project "{caller.project}" has no entry, so [defaults] applies. Did you mean "{meant}"?'
            )
            facts.append(Event(opened.trace_id, caller.project, now_us, "note", "project", message=message))
        return self._live.open(opened)

    def _note_results(self, arrival: Arrival) -> None:
        run, policy = arrival.run, arrival.policy
        spans = [result.span for result in arrival.results if result.span]
        cuts = edits.decide_cuts(arrival) if policy.mode == "enforce" else []
        for span in spans:
            span.siblings = len(spans)
            run.apply(span, policy)
        for cut in cuts:
            run.apply(cut, policy)
        arrival.facts += *spans, *cuts
        if policy.mode == "observe":
            _note_uncut(arrival, policy)
        if run.edits.in_order:
            edits.repeat_edits(arrival)


def _system(request: Request) -> tuple[bytes, bytes]:
    return _stored_system(request.reader, bytes(request.system))


@lru_cache(maxsize=64)
def _stored_system(reader: Reader, system: bytes) -> tuple[bytes, bytes]:
    text = reader.read_system(system)
    return stored_form(Message("system", text)) if text else (b"", b"")


def _whole_history(history: History, place: Place) -> list[bytes]:
    tip = place.tip
    if tip is None or place.echo:
        return history.keys
    keys = tip.agent.keys[: tip.length]
    keys += [tip.span.reply_key, *history.keys]
    return keys


def _note_uncut(arrival: Arrival, policy: Policy) -> None:
    run = arrival.run
    for result in arrival.results:
        limit = policy.result_limit(result.tool)
        if result.span and limit is not None and len(result.text) > limit:
            message = f"A result of `{result.tool}` ({len(result.text):,} characters) would have been cut."
            where = arrival.agent.number, run.steps, message, result.tool
            arrival.facts.append(
                Event(run.trace_id, run.project, arrival.at_us, "note", "max_tool_result_chars", *where)
            )


def note_content(arrival: Arrival, key: bytes, body: bytes) -> None:
    run = arrival.run
    if key and key not in run.stored:
        run.stored.add(key)
        arrival.facts.append(Content(run.trace_id, run.project, arrival.at_us, key, body))


def note_history(arrival: Arrival) -> None:
    """All of the request, and not only what is new in it."""
    for entry in range(len(arrival.history.keys)):
        note_content(arrival, *arrival.history.stored(entry))
    _note_content(arrival)


def _note_content(arrival: Arrival) -> None:
    history, stored = arrival.history, arrival.run.stored
    if len(stored) > MAX_STORED_KEYS:
        stored.clear()
    first_new = max(0, arrival.keep - (len(arrival.keys) - len(history.keys)))
    for entry in range(first_new, len(history.keys)):
        if history.keys[entry] not in stored:
            note_content(arrival, *history.stored(entry))
    if arrival.system_key and arrival.system_key not in stored:
        note_content(arrival, *_system(arrival.request))
    if arrival.toolset and arrival.toolset.key not in stored:
        note_content(arrival, arrival.toolset.key, arrival.toolset.body)
