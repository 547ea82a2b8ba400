"""Admission and ending in a cluster: the engine's own steps, each under the run's turn and then committed."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec.structs import replace

from collector.clock import now_us
from collector.store import StoreError
from loop_guard import tool_rules
from loop_guard.arrival import Arrival, Incoming
from loop_guard.engine import Engine
from loop_guard.grouping.search import Place, Search
from loop_guard.guards.verdict import Verdict
from loop_guard.records import Record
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

ASK_AGAIN_S = 0.03
"""How often the head of a line looks whether another server's call has left it room."""
UNREADY = "Redis has lost its data, and the hub has not yet restored what was spent."


class SharedCall(Call):
    finish: Callable[[Call, Ending], asyncio.Future[None]]

    def _settle(self, ending: Ending) -> None:
        self.saving = self.finish(self, ending)


class SharedPipeline(Pipeline):
    approvals: SharedApprovals

    def __init__(
        self, engine: Engine, ledger: SharedLedger, runs: SharedRuns, recorder: SharedRecorder, post: Post
    ) -> None:
        super().__init__(engine)
        self.approvals = SharedApprovals(engine, runs, post)
        self.tasks: set[asyncio.Task[None]] = set()
        self._ledger, self._runs, self._recorder = ledger, runs, recorder

    async def admit(self, incoming: Incoming, endpoint: Endpoint, stop_status: int) -> Call | Answer:
        if tool_rules.enforced(self.engine.config.policy(incoming.caller.project)) and (
            answer := await self.approvals.held_elsewhere(incoming, endpoint.wire, stop_status)
        ):
            return answer
        with Turn(self._runs) as turn:
            search = self.engine.search(incoming, now_us())
            try:
                await self._find(search, incoming, turn)
            except StoreError as error:
                if self.engine.has_budget(incoming.caller):
                    return self._cannot_look_up(endpoint, error)
                if search.named_id not in self.engine.live.by_id:
                    self._take_name_away(incoming)
            arrival = self._place_in_memory(incoming)
            self._recorder.replicas.of(arrival.run).arrivals[arrival.span_id] = arrival
            return await self._admit(arrival, turn, endpoint, stop_status)

    async def recall(self, trace_id: str) -> Run | None:
        await self._runs.catch_up(trace_id)
        return self.engine.live.by_id.get(trace_id)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def _find(self, search: Search, incoming: Incoming, turn: Turn) -> None:
        """Leaves memory so that the engine places the call rightly, with the turn on that run."""
        project, runs = incoming.caller.project, self._runs
        if search.named_id:
            await turn.take(search.named_id, project)
            return
        links, goes_on = search.every_link(), search.goes_on
        found = await runs.find(links, project, first_decides=goes_on)
        await (turn.take(found[0], project) if len(found) == 1 else runs.catch_up_all(found))
        while True:
            place = search.place(None)
            assert isinstance(place, Place)
            if place.run and place.run.trace_id == turn.trace_id:
                return
            if place.run:  # once caught up, a twin may prove to have been claimed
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

    async def _admit(self, arrival: Arrival, turn: Turn, endpoint: Endpoint, status: int) -> Call | Answer:
        try:
            verdict = await self._judge(arrival, turn)
            if verdict and verdict.action == "wait":
                verdict = await self._wait_in_line(arrival, verdict)
        except BaseException as error:
            if arrival.hold is None:
                self._leave(arrival)
            elif isinstance(error, StoreError):
                return self._not_recorded(self._call(arrival, endpoint, status), str(error).rstrip("."))
            else:  # its start may be in Redis, and so needs a span
                self._call(arrival, endpoint, status).end("aborted", sent=False)
            if isinstance(error, StoreError):
                return self._cannot_look_up(endpoint, error)
            raise
        if verdict:
            answer = self._refusal(arrival, verdict, endpoint, status)
            await asyncio.shield(self._leave(arrival))
            return answer
        call = self._call(arrival, endpoint, status)
        if stopped := self.engine.by_a_person(arrival.run):  # while its hold was on the way
            call.interrupt(stopped)
        return call

    async def _judge(self, arrival: Arrival, turn: Turn) -> Verdict | None:
        """Ends the turn. Raises `StoreError` when the call is under a budget and Redis has not taken it."""
        engine, recorder, run = self.engine, self._recorder, arrival.run
        with recorder.gathering() as records:
            verdict = self.approvals.bars(arrival) or engine.judge(arrival, now_us())
            if arrival.facts:
                engine.write(arrival)
        if verdict or arrival.under_budget:  # the run has these records whether or not the hold is taken
            recorder.wait(arrival, records)
            records = []
        if verdict:
            turn.end()
            return verdict
        meters, stop = engine.budgets.meters(arrival, engine.config.total)[0], run.stop
        with recorder.gathering() as started:
            engine.begin(arrival)
        ceilings = self._ledger.ceilings(meters) if meters else None
        committed = recorder.begin(arrival, records + started, ceilings, turn.trace_id == run.trace_id)
        turn.end()
        outcome = await committed
        if outcome == "ok" or not meters:
            return None
        if outcome == "down":
            raise UnavailableError(self._runs.channel.problem)
        engine.budgets.release(arrival)
        recorder.refused(arrival)
        run.stop = run.stop or stop
        if outcome == "unready":
            raise UnavailableError(UNREADY)
        return Verdict(rule=meters[-1].key, action="wait", message="Calls on other proxies took the room.")

    async def _wait_in_line(self, arrival: Arrival, verdict: Verdict) -> Verdict | None:
        """The time limit never interrupts a judgement, which may have taken money."""
        deadline_s, line = monotonic() + self.wait_s, self._line(arrival, verdict)
        try:
            await asyncio.wait_for(line.acquire(), self.wait_s)
        except TimeoutError:
            return verdict
        try:
            while (again := await self._judge_again(arrival)) and again.action == "wait":
                if monotonic() > deadline_s:
                    break
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._freed.wait(), ASK_AGAIN_S)
            return again
        finally:
            line.release()

    async def _judge_again(self, arrival: Arrival) -> Verdict | None:
        with Turn(self._runs) as turn:
            try:
                await turn.take(arrival.run.trace_id, arrival.run.project)
            except StoreError:
                if self.engine.has_budget(arrival.incoming.caller):
                    raise
            return await self._judge(arrival, turn)

    def _call(self, arrival: Arrival, endpoint: Endpoint, stop_status: int) -> Call:
        call = SharedCall(self.engine, arrival, endpoint.wire, stop_status, self._ended)
        call.finish = lambda ended, ending: self.spawn(self._finish(ended, ending))
        self.calls.add(call)
        return call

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

    def _leave(self, arrival: Arrival) -> asyncio.Future[str]:
        with self._recorder.gathering() as records:
            self.engine.leave(arrival)
        return self._left(arrival, records, None)

    def _left(self, arrival: Arrival, records: list[Record], settled: Settled | None) -> asyncio.Future[str]:
        del self._recorder.replicas.of(arrival.run).arrivals[arrival.span_id]
        return self._recorder.leave(arrival, records, settled)
