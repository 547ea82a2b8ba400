"""The life of a call, with no I/O: place, judge, begin, end.

The caller supplies the time, loads what `place` says is missing, waits when a verdict says so, and
calls `leave` for every arrival. Records go to the `Recorder` before the step that they describe is
visible outside: the hold before the upstream call, the span before the client's last byte.
"""

from collections.abc import Sequence
from typing import Protocol

from loop_guard import edits, findings, guards
from loop_guard.arrival import Arrival, Hold, Incoming
from loop_guard.budgets.keeper import Budgets, cost_if_lost
from loop_guard.budgets.ledger import PERIODS, TOTAL, Ledger
from loop_guard.config.schema import Config
from loop_guard.grouping import links
from loop_guard.grouping.live import LiveRuns
from loop_guard.grouping.search import Archive, Caller, Missing, Search
from loop_guard.guards.no_progress import NUDGE
from loop_guard.guards.verdict import Verdict
from loop_guard.intake import Intake
from loop_guard.prices import PriceBook
from loop_guard.records import CallStarted, Event, EventKind, Record, RunOpened
from loop_guard.run_ids import tightened
from loop_guard.runs import HALT, Run, until_resumed
from loop_guard.sampling import Sampler
from loop_guard.settle import Ending, Settled, settle


class Recorder(Protocol):
    def write(self, records: Sequence[Record]) -> None:
        """Raises `OSError` when the records are not yet safe."""


def _is_news(stop: Event, arrival: Arrival, verdict: Verdict) -> bool:
    """A refused errand does not end a run, so the loop's own refusal is told as well."""
    first = arrival.run.agents.get(stop.agent)
    return stop.rule != verdict.rule or bool(first and first.kind == "side" != arrival.agent.kind)


class Engine:
    def __init__(self, config: Config, prices: PriceBook, recorder: Recorder, ledger: Ledger) -> None:
        self.config = config
        self.prices = prices
        self.live = LiveRuns()
        self.budgets = Budgets(ledger)
        self.sampler = Sampler()
        self.halts: dict[str, Event] = {}
        """A person's stops of a project, or of everything under `TOTAL`."""
        self._recorder = recorder
        self._intake = Intake(self.live)

    def place(self, incoming: Incoming, now_us: int, archive: Archive | None = None) -> Arrival | Missing:
        arrival = self._intake.place(incoming, self.config, now_us, archive)
        if isinstance(arrival, Arrival):
            self._count(arrival, 1)
            request = arrival.request
            if request.model:
                arrival.price = self.prices.find(
                    incoming.upstream, request.model, now_us, request.service_tier, request.regional
                )
            findings.arrived(arrival)
        return arrival

    def search(self, incoming: Incoming, now_us: int) -> Search:
        return self._intake.search(incoming, now_us)

    def restore(self, records: Sequence[Record], now_us: int) -> None:
        if opened := next((record for record in records if isinstance(record, RunOpened)), None):
            self.live.restore(records, self.config.policy(opened.project), now_us)

    def note_halt(self, event: Event) -> None:
        """A stop or a resume with no run. Resuming everything resumes each project too."""
        if event.kind == "stop":
            self.halts[event.project] = event
        elif event.project == TOTAL:
            self.halts.clear()
        else:
            self.halts.pop(event.project, None)

    def judge(self, arrival: Arrival, now_us: int) -> Verdict | None:
        """None admits the call, which then holds its money. A verdict says `stop` or `wait`."""
        arrival.at_us = now_us
        arrival.policy = tightened(self.config.policy(arrival.run.project), arrival.incoming.caller.run_id)
        verdict = self.by_a_person(arrival.run) or self._by_the_guards(arrival)
        if verdict is None:
            enforced, observed = self.budgets.meters(arrival, self.config.total)
            arrival.under_budget = bool(enforced)
            if observed and isinstance(would := self.budgets.judge(arrival, observed), Verdict):
                self.tell_once(arrival, would)
            outcome = self.budgets.judge(arrival, enforced)
            if isinstance(outcome, Hold):
                self.budgets.take(arrival, outcome)
                return None
            verdict = outcome
        if verdict.action == "stop":
            self.stop(arrival, verdict, now_us)
            self.expect_retry(arrival)
        elif arrival.facts:  # a call that overtakes this one builds on them
            self.write(arrival)
        return verdict

    def has_budget(self, caller: Caller) -> bool:
        policy = tightened(self.config.policy(caller.project), caller.run_id)
        own = [getattr(policy, key) for key in ("run_budget_usd", *PERIODS) if policy.mode == "enforce"]
        return any(usd is not None for usd in own + [getattr(self.config.total, key) for key in PERIODS])

    def expect_retry(self, arrival: Arrival) -> None:
        """After a refusal: the same request again is no new run."""
        link = links.retry_link(arrival.run.project, arrival.request, arrival.credential)
        self.live.expect_retry(arrival.agent, link)

    def begin(self, arrival: Arrival) -> bool:
        """False when the call is under a budget and its hold cannot be written down."""
        run, hold = arrival.run, arrival.hold
        assert hold is not None
        if arrival.incoming.kind != "unmetered":
            run.lift_stop(arrival.agent, arrival.at_us)
            started = CallStarted(
                run.trace_id, run.project, arrival.at_us, arrival.span_id, arrival.agent.number, arrival.model
            )
            started.input_tokens = arrival.input_tokens
            started.output_tokens, started.cost_nusd = cost_if_lost(arrival, hold)
            arrival.facts.append(started)
        return self.write(arrival) or not arrival.under_budget

    def end(self, arrival: Arrival, ending: Ending, now_us: int) -> Settled:
        run, agent, hold = arrival.run, arrival.agent, arrival.hold
        settled = settle(arrival, ending, self.prices)
        findings.ended(arrival, ending, settled)
        span = settled.span
        self.budgets.release(arrival)
        if span.cost_nusd:
            self.budgets.ledger.charge(run.project, span.at_us, span.cost_nusd)
        self.live.apply(run, span, arrival.policy)
        self.live.touch(run, now_us)
        arrival.facts.append(span)
        if span.step and settled.reply:
            self.budgets.doubt_maximum(arrival, span.output_tokens)
            tip = agent.tips[-1]
            tip.credential, tip.reply, agent.toolset = (
                arrival.credential,
                settled.reply.message,
                arrival.toolset,
            )
            if settled.task_links:
                self.live.add_links(tip, settled.task_links)
        if hold and hold.has_cut(span):
            message = f"The reply was cut at {hold.output_limit:,} tokens, all that {hold.set_by} left it."
            self.tell(
                arrival, "limited", Verdict(rule=hold.set_by, message=message, steps=(span.step,)), now_us
            )
        self.write(arrival)
        return settled

    def leave(self, arrival: Arrival) -> None:
        self.budgets.release(arrival)
        self._count(arrival, -1)
        if arrival.facts:
            self.write(arrival)

    def stop(self, arrival: Arrival, verdict: Verdict, now_us: int) -> None:
        stop = arrival.run.stop
        if stop is None or (not until_resumed(stop) and _is_news(stop, arrival, verdict)):
            findings.rested(arrival)
            self.tell(arrival, "stop", verdict, now_us)
            self.write(arrival)

    def tell(self, arrival: Arrival, kind: EventKind, verdict: Verdict, now_us: int) -> Event:
        run = arrival.run
        event = Event(
            run.trace_id,
            run.project,
            now_us,
            kind,
            verdict.rule,
            arrival.agent.number,
            run.steps,
            verdict.message,
            verdict.subject,
            steps=verdict.steps,
            cost_nusd=run.cost_of(verdict.steps),
            needed_nusd=verdict.needed_nusd,
        )
        run.apply(event, arrival.policy)
        arrival.facts.append(event)
        return event

    def write(self, arrival: Arrival) -> bool:
        records = self.sampler.captured(arrival)
        arrival.facts = []
        try:
            self._recorder.write(records)
        except OSError:
            arrival.run.stored.clear()  # its content was not kept, so a later call must write it again
            return False
        return True

    def _count(self, arrival: Arrival, change: int) -> None:
        arrival.run.visitors += change
        arrival.agent.calls_open += change
        if arrival.tip:
            arrival.tip.claims += change

    def by_a_person(self, run: Run) -> Verdict | None:
        if run.stop and until_resumed(run.stop):
            remedy = f"Run `loop-guard resume {run.trace_id[:12]}`."
            return Verdict(rule=run.stop.rule, message=run.stop.message, remedy=remedy)
        if self.halts and (halt := self.halts.get(TOTAL) or self.halts.get(run.project)):
            scope = f"--project {halt.project}" if halt.project else "--all"
            remedy = f"Run `loop-guard resume {scope}`."
            return Verdict(rule="human", message=halt.message, remedy=remedy, subject=HALT)
        return None

    def _by_the_guards(self, arrival: Arrival) -> Verdict | None:
        if arrival.incoming.kind == "unmetered":
            return None
        for verdict in guards.verdicts(arrival.policy, arrival.run, arrival):
            if arrival.policy.mode == "observe" or verdict.action == "warn":
                self.tell_once(arrival, verdict)
            elif verdict.action == "nudge":
                self._nudge(arrival, verdict)
            else:
                return verdict
        return None

    def tell_once(self, arrival: Arrival, verdict: Verdict) -> None:
        if verdict.action != "wait" and ("would_stop", verdict.rule, verdict.subject) not in arrival.run.told:
            self.tell(arrival, "would_stop", verdict, arrival.at_us)

    def _nudge(self, arrival: Arrival, verdict: Verdict) -> None:
        # Only a result that the model has not seen may be edited.
        if newest := next((result for result in reversed(arrival.results) if result.span), None):
            edit = edits.nudge(arrival, newest, NUDGE)
            arrival.run.apply(edit, arrival.policy)
            arrival.facts.append(edit)
            self.tell(arrival, "nudge", verdict, arrival.at_us)
            edits.repeat_edits(arrival)
            arrival.input_tokens += len(NUDGE) // 3
