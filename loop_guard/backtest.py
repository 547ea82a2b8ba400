"""What a policy would have done to runs that are over.

Each run's records are applied to a fresh `Run`. Before each call, the guards and the budgets get the
question that the live proxy would have put to them. What a model would have said after a cut or a nudge
cannot be known, so a run is taken to go on as it did.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from loop_guard import guards, tool_rules
from loop_guard.arrival import Ask
from loop_guard.budgets.holds import LONGEST_REPLY_TOKENS, Quote, plan
from loop_guard.budgets.keeper import project_meters, unpriced
from loop_guard.budgets.ledger import LONGEST_US, PERIODS, TOTAL, Ledger, Meter
from loop_guard.calls import Message, ToolCall
from loop_guard.config.schema import Config, Policy, Total
from loop_guard.guards.verdict import Verdict
from loop_guard.prices import Price
from loop_guard.records import AgentStarted, Event, ModelSpan, Record, RunOpened, ToolSpan
from loop_guard.runs import Agent, Run
from loop_guard.text_actions import possible_actions

NEED_TIMES = (*PERIODS, "max_run_seconds")
_UNLIMITED = Policy(max_turn_steps=None, no_progress="off")

FindPrice = Callable[[str, str, int], Price | None]
"""By upstream name, model and time."""
Spend = tuple[str, int, int]
"""Project, time and nano-dollars."""


class PastRun(Struct):
    opened: RunOpened
    records: Sequence[Record]
    finished_well: bool
    replies: Mapping[bytes, Message] = {}
    """By content key, for tool rules. Without its reply, a call is judged by its name alone."""


class Stop(Struct, kw_only=True):
    trace_id: str
    project: str
    title: str
    step: int
    """The steps that the run would have taken."""
    steps: int
    """Those that it took."""
    rule: str
    message: str
    by_total: bool
    """The rule is a key of `[total]`."""
    unpriced: bool
    """It is a budget's stop of a model that has no price."""
    saved_nusd: int | None
    """What the calls after the stop cost. None when there were some and none has a price."""
    saved_tokens: int
    finished_well: bool


class Report(Struct, kw_only=True):
    runs_tried: int = 0
    finished_well: int = 0
    cost_nusd: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    stops: list[Stop] = []
    cut_results: int = 0
    cut_tokens: int = 0
    cut_nusd: int = 0
    """What cuts would have saved before any stop, on top of those that were made. An estimate."""
    nudges: int = 0
    approvals: int = 0
    untimed_runs: int = 0
    """Transcripts, on which no limit that needs times is tried."""
    unread_replies: int = 0
    """Those that were not kept, and whose content a tool rule would have had to see."""
    other_stops: int = 0
    """Runs of other projects that `[total]` would have stopped."""


class _Trial(Struct):
    config: Config
    find_price: FindPrice
    ledger: Ledger


def backtest(
    runs: Iterable[PastRun], config: Config, project: str, find_price: FindPrice, spend: Iterable[Spend]
) -> Report:
    """Reports on `project`, or on all for `TOTAL`. The runs of others only compete for `[total]`.

    `runs` come in the order in which they began. `spend` is all that they do not account for, oldest first.
    Runs share the budgets of an hour, a day and a month, so their calls are replayed in order of time.
    Only runs that overlap are in memory together.
    """
    report, others, trial = Report(), Report(), _Trial(config, find_price, Ledger())
    waiting: list[tuple[int, int, Iterator[int]]] = [(0, -1, _charges(spend, trial.ledger))]

    def go_on(until_us: float) -> None:
        while waiting and waiting[0][0] <= until_us:
            _, number, calls = heapq.heappop(waiting)
            if (at_us := next(calls, None)) is not None:
                heapq.heappush(waiting, (at_us, number, calls))

    tidy_at_us = 0
    for number, past in enumerate(runs):
        go_on(began_us := past.opened.at_us)
        if began_us > tidy_at_us:  # each new period is added up from all that the ledger has
            trial.ledger.forget_old(began_us)
            tidy_at_us = began_us + LONGEST_US // 32
        policy = config.policy(past.opened.project)
        if policy.mode == "observe" and past.opened.project != project:
            policy = _UNLIMITED
        counted_in = report if project in (TOTAL, past.opened.project) else others
        _count(counted_in, past)
        heapq.heappush(waiting, (began_us, number, _Replay(past, policy, trial, counted_in).calls()))
    go_on(float("inf"))
    report.stops.sort(key=lambda stop: (-(stop.saved_nusd or 0), -stop.saved_tokens))
    report.other_stops = sum(stop.by_total for stop in others.stops)
    return report


def _charges(spend: Iterable[Spend], ledger: Ledger) -> Iterator[int]:
    for project, at_us, nusd in spend:
        yield at_us
        ledger.charge(project, at_us, nusd)


def _metered(records: Sequence[Record]) -> list[ModelSpan]:
    return [span for span in records if isinstance(span, ModelSpan) and span.kind != "unmetered"]


def _count(report: Report, past: PastRun) -> None:
    report.runs_tried += 1
    report.finished_well += past.finished_well
    for span in _metered(past.records):
        report.cost_nusd += span.cost_nusd or 0
        report.estimated_calls += span.usage_estimated
        report.unpriced_calls += span.cost_nusd is None


class _ByTotal(Verdict):
    """A refusal by `[total]`, whose keys have the same names as a project's."""


class _Replay:
    def __init__(self, past: PastRun, policy: Policy, trial: _Trial, report: Report):
        self._past, self._report = past, report
        self._find_price, self._ledger = trial.find_price, trial.ledger
        self._run = Run(past.opened)
        self._cuts = _Cuts(policy, report)
        # A transcript went to no upstream and has no times, so it belongs to no hour, day or month.
        self._timed = any(span.upstream for span in _metered(past.records))
        self._policy = policy if self._timed else replace(policy, **dict.fromkeys(NEED_TIMES))
        self._total = trial.config.total if self._timed else Total()
        report.untimed_runs += not self._timed
        self._has_tool_rules = tool_rules.has_rules(policy)

    def calls(self) -> Iterator[int]:
        """Gives the time of each call, and judges that call when it is asked for the next."""
        run, records = self._run, self._past.records
        for place, record in enumerate(records):
            verdict = None
            if isinstance(record, AgentStarted):
                run.apply(record, self._policy)
            elif isinstance(record, ToolSpan):
                run.apply(record, self._policy)
                self._cuts.note(record)
            elif isinstance(record, Event) and record.kind == "stop":
                yield record.at_us
                verdict = self._refused_call(record)
            elif isinstance(record, ModelSpan) and record.kind != "unmetered" and record.agent in run.agents:
                yield record.at_us
                if (verdict := self._call(record, run.agents[record.agent])) is None:
                    verdict, place = self._reply(record), place + 1
            if verdict:
                self._stop(verdict, _metered(records[place:]))
                return

    def _call(self, span: ModelSpan, agent: Agent) -> Verdict | None:
        removed = self._cuts.removed_from(span, agent)
        ask = Ask(
            agent=agent,
            at_us=span.at_us,
            model=span.asked_model or span.model,
            new_turn=span.new_turn,
            input_tokens=max(0, (span.asked_tokens or span.input_tokens) - removed),
        )
        verdict = self._judge(ask, span)
        if verdict is None:
            span = self._cuts.shortened(span, removed)
            self._run.apply(span, self._policy)
            if self._timed and span.cost_nusd:
                self._ledger.charge(span.project, span.at_us, span.cost_nusd)
        # A client's own errand is refused by itself, and the run goes on.
        return None if agent.kind == "side" else verdict

    def _refused_call(self, stop: Event) -> Verdict | None:
        """A call that was refused left no span. It was much like the agent's last."""
        agent = self._run.agents.get(stop.agent)
        if agent is None or not agent.tips or agent.kind == "side" or stop.rule in ("human", "tools"):
            return None
        last = agent.tips[-1].span
        model, tokens = last.asked_model or last.model, last.input_tokens + last.output_tokens
        ask = Ask(agent=agent, at_us=stop.at_us, model=model, input_tokens=tokens)
        if stop.rule == "allowed_models":
            ask.model = stop.subject
        return self._judge(ask, last, stop.needed_nusd)

    def _judge(self, ask: Ask, span: ModelSpan, needed_nusd: int = 0) -> Verdict | None:
        run = self._run
        for verdict in guards.verdicts(self._policy, run, ask):
            if verdict.action == "nudge":
                self._report.nudges += 1
                nudge = Event(run.trace_id, run.project, ask.at_us, "nudge", verdict.rule, ask.agent.number)
                run.apply(nudge, self._policy)
            elif verdict.action == "stop":
                return verdict
        own = project_meters(self._ledger, self._policy, run, ask.at_us)
        if refusal := self._afford(own, ask, span, needed_nusd):
            return refusal
        refusal = self._afford(self._ledger.meters(TOTAL, self._total, ask.at_us), ask, span, needed_nusd)
        return _ByTotal(**asdict(refusal)) if refusal else None

    def _afford(self, meters: list[Meter], ask: Ask, span: ModelSpan, needed_nusd: int) -> Verdict | None:
        if not meters:
            return None
        price = self._find_price(span.upstream, ask.model, ask.at_us)
        if price is None:
            return unpriced(meters[0].key, span.upstream, ask.model)
        input_nusd, token_nusd = price.worst_case(ask.input_tokens, "5m" if span.cache_write_tokens else "")
        most_tokens = 0 if span.kind == "embed" else LONGEST_REPLY_TOKENS
        quote = Quote(input_nusd=input_nusd, token_nusd=token_nusd, most_tokens=most_tokens)
        planned = plan(quote, meters, needed_nusd)
        return planned if isinstance(planned, Verdict) else None

    def _reply(self, span: ModelSpan) -> Verdict | None:
        if not self._has_tool_rules or not span.step:
            return None
        reply = self._past.replies.get(span.reply_key)
        calls = list(reply.calls) if reply else [ToolCall(call.name, "") for call in span.calls]
        in_text = not calls and span.continues
        if reply is None:
            rules = (rule for call in calls for rule in self._policy.rules_for(call.name))
            self._report.unread_replies += in_text or any(rule.arguments for rule in rules)
        elif in_text:
            calls = list(possible_actions(reply.text))
        tool_rules.note_groups(self._run.tools_used, calls, span.step)
        used_before = (name for name, step in self._run.tools_used.items() if step < span.step)
        ruling = tool_rules.rule_on(self._policy, calls, used_before)
        if ruling and ruling.action == "deny":
            return Verdict(rule="tools", message=ruling.reason)
        self._report.approvals += ruling is not None
        return None

    def _stop(self, verdict: Verdict, spared: list[ModelSpan]) -> None:
        costs = [span.cost_nusd for span in spared if span.cost_nusd is not None]
        stop = Stop(
            trace_id=self._run.trace_id,
            project=self._run.project,
            title=self._past.opened.title,
            step=self._run.steps,
            steps=self._run.steps + sum(span.step > 0 for span in spared),
            rule=verdict.rule,
            message=verdict.message,
            by_total=isinstance(verdict, _ByTotal),
            unpriced=verdict.rule.endswith("_usd") and bool(verdict.subject),
            saved_nusd=sum(costs) if costs or not spared else None,
            saved_tokens=sum(span.input_tokens + span.output_tokens for span in spared),
            finished_well=self._past.finished_well,
        )
        self._report.stops.append(stop)


class _Cuts:
    """Works from sizes alone: a cut result would have been shorter in every prompt that still held it."""

    def __init__(self, policy: Policy, report: Report) -> None:
        self._policy, self._report = policy, report
        self._removed: dict[int, list[tuple[bytes, int]]] = {}
        """By agent: the key of each result that would have been cut, and the tokens that it would lose."""
        self._totals: dict[int, int] = {}

    def note(self, span: ToolSpan) -> None:
        limit = self._policy.result_limit(span.name)
        if limit is not None and span.sent_chars > limit:
            tokens = span.result_tokens * (span.sent_chars - limit) // span.sent_chars
            self._removed.setdefault(span.agent, []).append((span.result_key, tokens))
            self._totals[span.agent] = self._totals.get(span.agent, 0) + tokens
            self._report.cut_results += 1

    def removed_from(self, span: ModelSpan, agent: Agent) -> int:
        cuts = self._removed.get(span.agent)
        if cuts and span.step and span.prompt_keep < len(agent.keys):  # the client rewrote its history
            kept = set(agent.keys[: span.prompt_keep])
            cuts[:] = [(key, tokens) for key, tokens in cuts if key in kept or key in span.prompt_added]
            self._totals[span.agent] = sum(tokens for _, tokens in cuts)
        return min(self._totals.get(span.agent, 0), span.input_tokens)

    def shortened(self, span: ModelSpan, tokens: int) -> ModelSpan:
        if not tokens:
            return span
        nusd = (span.input_nusd + span.cache_read_nusd + span.cache_write_nusd) * tokens // span.input_tokens
        self._report.cut_tokens += tokens
        self._report.cut_nusd += nusd
        cost_nusd = span.cost_nusd and span.cost_nusd - nusd
        return replace(span, input_tokens=span.input_tokens - tokens, cost_nusd=cost_nusd)
