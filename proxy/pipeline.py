"""A call from its bytes to its admission: read, place, judge. It knows no server."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

from msgspec.structs import replace

from collector.clock import now_us
from collector.store import Store, StoreError
from loop_guard.arrival import Arrival, Incoming
from loop_guard.budgets.ledger import PERIODS
from loop_guard.calls import Request
from loop_guard.config.schema import Upstream
from loop_guard.engine import Engine
from loop_guard.grouping.search import Caller, Missing
from loop_guard.guards.verdict import Verdict
from loop_guard.records import Record
from loop_guard.runs import Run
from proxy.approvals import Approvals
from proxy.call import Call, standing_headers
from proxy.metrics import Durations
from proxy.refusals import Answer, origin_of_limit, refusal, stop_message
from proxy.request_limits import read_within_limits
from proxy.target import Target
from proxy.wire import encoding
from proxy.wire.base import Endpoint, UnreadableError, Wire
from proxy.wire.prefixes import Prefixes

MAX_REQUEST_BYTES = 128 << 20
"""As sent and as decoded. The largest that a provider takes is 100 MB."""
WAIT_S = 45.0
"""For calls in flight to free their money. Clients bear 55 s of silence."""
BACKGROUND_US = 3600 * 1_000_000


def read_call(
    endpoint: Endpoint,
    target: Target,
    upstream: Upstream,
    caller: Caller,
    headers: Mapping[str, str],
    body: bytes,
    prefixes: Prefixes,
) -> Incoming:
    """Raises `TooLargeError`."""
    problem = ""
    if endpoint.use == "model":
        try:
            if coding := headers.get("content-encoding"):
                body = encoding.decode(body, coding, MAX_REQUEST_BYTES)
            request = read_within_limits(endpoint.wire, body, target.path, prefixes)
            return Incoming(
                caller=caller,
                upstream_name=target.upstream,
                upstream=upstream,
                request=request,
                kind=request.kind,
            )
        except encoding.TooLargeError:
            raise
        except UnreadableError as error:
            problem = str(error)
    return Incoming(
        caller=caller,
        upstream_name=target.upstream,
        upstream=upstream,
        request=Request(reader=endpoint.wire, body=body, model="", items=()),
        kind="unread" if endpoint.use == "model" else "unmetered",
        path=target.path,
        problem=problem,
    )


class Pipeline(ABC):
    """State is in this process (`LocalPipeline`) or in Redis (`cluster.pipeline.SharedPipeline`)."""

    ask_again_s = math.inf
    """How often the head of a line looks for room, when no call that ends here wakes it."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.approvals = Approvals(engine)
        self.calls: set[Call] = set()
        """Those in flight."""
        self.background: dict[str, Call] = {}
        """Those that go on at the provider, by the id of their reply."""
        self.lent_upstreams: dict[str, Upstream] = {}
        """Those that `loop-guard run` brought, which are in no policy file."""
        self.admissions = Durations()
        self.wait_s = WAIT_S
        self._new_call: Callable[[Engine, Arrival, Wire, int, Callable[[Call], None]], Call] = Call
        self._freed = asyncio.Event()
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def admit(self, incoming: Incoming, endpoint: Endpoint, stop_status: int) -> Call | Answer:
        """A `Call` must be given to `close`."""
        try:
            arrival = await self._place(incoming)
        except StoreError as error:
            if self.engine.has_budget(incoming.caller):
                return _cannot_look_up(endpoint.wire, error)
            arrival = self._place_unaided(incoming)
        call = None
        try:
            verdict = await self._judge(arrival)
            if verdict and verdict.action == "wait":
                verdict = await self._wait_in_line(arrival, verdict)
            if verdict:
                return self._refusal(arrival, verdict, endpoint.wire, stop_status)
            call = self._new_call(self.engine, arrival, endpoint.wire, stop_status, self._ended)
            self.calls.add(call)
            return call
        except BaseException as error:
            if arrival.hold:  # its start may be written down, and so needs a span
                call = self._new_call(self.engine, arrival, endpoint.wire, stop_status, self._ended)
                self.calls.add(call)
            if isinstance(error, StoreError):
                return _not_recorded(call, error) if call else _cannot_look_up(endpoint.wire, error)
            if call:
                call.end("aborted", sent=False)
            raise
        finally:
            if call is None:
                self._leave(arrival)

    @abstractmethod
    async def recall(self, trace_id: str) -> Run | None:
        """The run as it stands now, in memory. Raises `StoreError`."""

    def close(self, call: Call) -> None:
        if not call.pending and not call.ended:
            call.end("aborted")
        if call.pending and not call.ended:
            self.background[call.pending.id] = call

    def retrieved(self, path: str) -> Call | None:
        """The background call whose result this path fetches or cancels."""
        return next(filter(None, map(self.background.get, path.split("/"))), None)

    def give_up_background(self, before_us: int) -> None:
        for call in [call for call in self.calls if call.pending and call.arrival.at_us < before_us]:
            call.end("aborted", "Nobody fetched the result of this background job through the proxy.")

    def wake(self) -> None:
        """Lets waiting calls ask again."""
        if self._lines:
            self._freed.set()
            self._freed.clear()

    def enforce_stops(self) -> None:
        """Ends the calls in flight and the held replies of whatever a person has stopped."""
        for call in list(self.calls):
            if verdict := self.engine.by_a_person(call.arrival.run):
                call.interrupt(verdict)
        self.approvals.deny_stopped()

    def _ended(self, call: Call) -> None:
        if call in self.calls:
            self.calls.remove(call)
            if call.pending:
                self.background.pop(call.pending.id, None)
            self.approvals.observe(call.arrival, call.settled)
            self.engine.leave(call.arrival)
            self.wake()

    @abstractmethod
    async def _place(self, incoming: Incoming) -> Arrival:
        """Loads the call's run if memory lacks it. Raises `StoreError`."""

    @abstractmethod
    def _write_problem(self) -> str:
        """Why records cannot be written."""

    def _place_unaided(self, incoming: Incoming) -> Arrival:
        """Under its own id the call would overwrite a run that we could not load."""
        if self.engine.search(incoming, now_us()).named_id not in self.engine.live.by_id:
            incoming.caller = replace(incoming.caller, run_id="", session="", traceparent="")
        return self._place_in_memory(incoming)

    def _place_in_memory(self, incoming: Incoming) -> Arrival:
        arrival = self.engine.place(incoming, now_us())
        assert isinstance(arrival, Arrival)
        return arrival

    async def _judge(self, arrival: Arrival) -> Verdict | None:
        """None admits the call. Raises `StoreError` when it is under a budget and its hold is not safe."""
        barred = self.approvals.bars_background(arrival) if arrival.request.background else None
        verdict = barred or self.engine.judge(arrival, arrival.at_us)
        if verdict is None and not self.engine.begin(arrival):
            raise StoreError(self._write_problem())
        return verdict

    async def _judge_again(self, arrival: Arrival) -> Verdict | None:
        arrival.at_us = now_us()
        return await self._judge(arrival)

    async def _wait_in_line(self, arrival: Arrival, verdict: Verdict) -> Verdict | None:
        """First come, first served, and only the head of a line asks again.

        The time limit never interrupts a judgement, which may have taken money.
        """
        name = arrival.run.project if verdict.rule in PERIODS else arrival.run.trace_id
        line, loop = self._lines.setdefault(name, asyncio.Lock()), asyncio.get_running_loop()
        deadline_s = loop.time() + self.wait_s
        try:
            async with asyncio.timeout_at(deadline_s):
                await line.acquire()
        except TimeoutError:
            return verdict
        try:
            while (again := await self._judge_again(arrival)) and again.action == "wait":
                if (left_s := deadline_s - loop.time()) <= 0:
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left_s, self.ask_again_s)):
                        await self._freed.wait()
            return again
        finally:
            line.release()

    def _leave(self, arrival: Arrival) -> None:
        """For one that never became a call."""
        self.engine.leave(arrival)

    def _refusal(self, arrival: Arrival, verdict: Verdict, wire: Wire, stop_status: int) -> Answer:
        if verdict.action == "wait":
            self.engine.expect_retry(arrival)
            message = (
                f"loop-guard: this call waited {self.wait_s:g} s for calls in flight to leave it room under "
                f"{verdict.rule}. {verdict.message} Nothing is stopped: send it again."
            )
            answer = refusal(wire, 503, "budget_busy", message)
        else:
            message = stop_message(verdict, arrival.run.trace_id, origin_of_limit(verdict.rule, arrival))
            answer = refusal(wire, stop_status, verdict.rule, message)
        answer.headers += standing_headers(self.engine, arrival)
        return answer


def _cannot_look_up(wire: Wire, error: StoreError) -> Answer:
    return refusal(wire, 503, "not_recording", f"loop-guard cannot look up what this run has spent. {error}")


def _not_recorded(call: Call, error: StoreError) -> Answer:
    problem = f"loop-guard cannot write down what is spent ({str(error).rstrip('.')})"
    call.end("error", problem, sent=False)
    answer = refusal(call.wire, 503, "not_recording", f"{problem}, so calls under a budget are refused.")
    answer.headers += call.headers()
    return answer


class LocalPipeline(Pipeline):
    def __init__(self, engine: Engine, store: Store) -> None:
        super().__init__(engine)
        self._store = store

    async def recall(self, trace_id: str) -> Run | None:
        live = self.engine.live.by_id
        if trace_id not in live:
            await self._reload(Missing(trace_id))
        return live.get(trace_id)

    def _write_problem(self) -> str:
        return self._store.health().last_error

    async def _place(self, incoming: Incoming) -> Arrival:
        found = self.engine.place(incoming, now_us(), self._store)
        if isinstance(found, Arrival):
            return found
        await self._reload(found)
        if found.links:  # with none of those, the call may yet take its `traceparent`
            again = self.engine.place(incoming, now_us(), _OnlyRuns(self._store))
            if isinstance(again, Arrival):
                return again
            await self._reload(again)
        return self._place_in_memory(incoming)

    async def _reload(self, missing: Missing) -> None:
        live = self.engine.live.by_id

        def load() -> list[list[Record]]:
            trace_ids = [missing.trace_id] if missing.trace_id else self._store.find_runs(missing.links)
            return [self._store.load_run(trace_id) for trace_id in trace_ids if trace_id not in live]

        for records in await asyncio.to_thread(load):
            self.engine.restore(records, now_us())


class _OnlyRuns:
    """The store, once it has been asked about a call's links."""

    def __init__(self, store: Store) -> None:
        self.may_have_run = store.may_have_run

    def may_have_links(self, links: object) -> bool:
        return False
