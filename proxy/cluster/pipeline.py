"""What a cluster adds to the pipeline: each of its steps takes the run's turn, and is then committed."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from msgspec.structs import replace

from collector.clock import now_us
from collector.store import StoreError
from loop_guard import tool_rules
from loop_guard.arrival import Arrival, Incoming
from loop_guard.engine import Engine
from loop_guard.grouping.search import Place, Search
from loop_guard.guards.verdict import Verdict
from loop_guard.records import CallStarted, Record
from loop_guard.run_ids import is_named, read_traceparent
from loop_guard.runs import Run
from loop_guard.settle import Ending, Settled
from proxy.call import Call
from proxy.cluster.approvals import SharedApprovals
from proxy.cluster.channel import UnavailableError
from proxy.cluster.ledger import SharedLedger
from proxy.cluster.post import Post
from proxy.cluster.recorder import SharedRecorder
from proxy.cluster.runs import SharedRuns, Turn
from proxy.pipeline import Pipeline
from proxy.refusals import Answer
from proxy.wire.base import Endpoint

UNREADY = "Redis has lost its data, and the hub has not yet restored what was spent."
_TURN: ContextVar[Turn] = ContextVar("turn")
"""That of the call which this task is admitting. It lasts from placing the call to judging it."""


class SharedCall(Call):
    def __init__(self, finish: Callable[[Call, Ending], asyncio.Future[None]], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._finish = finish

    def _settle(self, ending: Ending) -> None:
        self.saving = self._finish(self, ending)


class SharedPipeline(Pipeline):
    approvals: SharedApprovals
    ask_again_s = 0.03

    def __init__(
        self, engine: Engine, ledger: SharedLedger, runs: SharedRuns, recorder: SharedRecorder, post: Post
    ) -> None:
        super().__init__(engine)
        self.approvals = SharedApprovals(engine, runs, post)
        self.tasks: set[asyncio.Task[None]] = set()
        self._ledger, self._runs, self._recorder = ledger, runs, recorder
        self._new_call = partial(SharedCall, lambda call, ending: self.spawn(self._finish(call, ending)))

    async def admit(self, incoming: Incoming, endpoint: Endpoint, stop_status: int) -> Call | Answer:
        if tool_rules.enforced(self.engine.config.policy(incoming.caller.project)) and (
            answer := await self.approvals.held_elsewhere(incoming, endpoint.wire, stop_status)
        ):
            return answer
        with Turn(self._runs) as turn:
            _TURN.set(turn)
            admitted = await super().admit(incoming, endpoint, stop_status)
        if isinstance(admitted, Answer):
            with suppress(StoreError):  # a resend may go to any server, which must know of the refusal
                await self._runs.channel.ask({"op": "sync"})
        elif stopped := self.engine.by_a_person(admitted.arrival.run):  # while its hold was on the way
            admitted.interrupt(stopped)
        return admitted

    async def recall(self, trace_id: str) -> Run | None:
        await self._runs.catch_up(trace_id)
        return self.engine.live.by_id.get(trace_id)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def _write_problem(self) -> str:
        return self._runs.channel.problem

    async def _place(self, incoming: Incoming) -> Arrival:
        await self._find(self.engine.search(incoming, now_us()), incoming, _TURN.get())
        return self._place_in_memory(incoming)

    def _place_in_memory(self, incoming: Incoming) -> Arrival:
        arrival = super()._place_in_memory(incoming)
        self._recorder.replicas.of(arrival.run).arrivals[arrival.span_id] = arrival
        return arrival

    async def _find(self, search: Search, incoming: Incoming, turn: Turn) -> None:
        """Leaves memory so that the engine places the call rightly, with the turn on that run."""
        project, runs = incoming.caller.project, self._runs
        if search.named_id:
            await turn.take(search.named_id, project)
            return
        links, goes_on = search.every_link(), search.goes_on
        found = await runs.find(links, project, first_decides=goes_on)
        await (turn.take(found[0], project) if len(found) == 1 else runs.catch_up_all(found))
        may_doubt = True
        while True:
            place = search.place(None)
            assert isinstance(place, Place)
            if place.unless and may_doubt:
                may_doubt = False
                turn.end()
                with suppress(StoreError):  # without the hub, the guess stands
                    await runs.catch_up_all(await runs.find_stored([place.unless]))
            elif place.run and place.run.trace_id == turn.trace_id:
                return
            elif place.run:  # once caught up, a twin may prove to have been claimed
                await turn.take(place.run.trace_id, project)
            elif goes_on:
                goes_on = False
                turn.end()
                await runs.catch_up_all(await runs.find_stored(links))
            else:
                await self._claim_outer_trace(incoming, turn)
                return

    async def _claim_outer_trace(self, incoming: Incoming, turn: Turn) -> None:
        """A new run takes the id in its `traceparent` only if no other run has it."""
        turn.end()
        outer, _ = read_traceparent(incoming.caller.traceparent) or ("", "")
        if outer and not is_named(outer):
            try:
                await turn.take(outer, incoming.caller.project)
            except StoreError:
                incoming.caller = replace(incoming.caller, traceparent="")

    async def _judge(self, arrival: Arrival) -> Verdict | None:
        """Ends the turn. Redis has the last word on the hold."""
        engine, recorder, turn = self.engine, self._recorder, _TURN.get()
        run, stop = arrival.run, arrival.run.stop
        with recorder.gathering() as records:
            verdict = await super()._judge(arrival)  # which never waits
            if arrival.facts:
                engine.write(arrival)
        if verdict or arrival.under_budget:  # the run has these records whether or not the hold is taken
            recorder.wait(arrival, [record for record in records if type(record) is not CallStarted])
            records = [record for record in records if type(record) is CallStarted]
        if verdict:
            turn.end()
            return verdict
        meters = engine.budgets.meters(arrival, engine.config.total)[0]
        ceilings = self._ledger.ceilings(meters) if meters else None
        committed = recorder.begin(arrival, records, ceilings, turn.trace_id == run.trace_id)
        turn.end()
        outcome = await committed
        if outcome == "ok" or not meters:
            return None
        if outcome == "down":
            raise UnavailableError(self._write_problem())
        engine.budgets.release(arrival)
        recorder.refused(arrival)
        run.stop = run.stop or stop
        if outcome == "unready":
            raise UnavailableError(UNREADY)
        return Verdict(rule=meters[-1].key, action="wait", message="Calls on other proxies took the room.")

    async def _judge_again(self, arrival: Arrival) -> Verdict | None:
        try:
            await _TURN.get().take(arrival.run.trace_id, arrival.run.project)
        except StoreError:
            if self.engine.has_budget(arrival.incoming.caller):
                raise
        return await super()._judge_again(arrival)

    async def _finish(self, call: Call, ending: Ending) -> None:
        """With Redis down the call is settled on what this server knows, and committed later."""
        arrival = call.arrival
        with Turn(self._runs) as turn:
            with suppress(StoreError):
                await turn.take(arrival.run.trace_id, arrival.run.project)
            try:
                with self._recorder.gathering() as records:
                    Call._settle(call, ending)
            finally:
                committed = self._left(arrival, records, call.settled)
        await committed

    def _leave(self, arrival: Arrival) -> None:
        with self._recorder.gathering() as records:
            super()._leave(arrival)
        self._left(arrival, records, None)

    def _left(self, arrival: Arrival, records: list[Record], settled: Settled | None) -> asyncio.Future[str]:
        del self._recorder.replicas.of(arrival.run).arrivals[arrival.span_id]
        return self._recorder.leave(arrival, records, settled)
