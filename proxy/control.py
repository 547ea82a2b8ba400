"""What a person can do to the live proxy. Only the dashboard's port leads here."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import msgspec

from collector.backtests import try_policy
from collector.clock import now_us
from collector.queries.run import Run as StoredRun
from collector.store import Store
from collector.whole_runs import Choice
from dashboard.control import Approval, Backtest, Halt, Refused, Via, WouldStop
from loop_guard.budgets.ledger import TOTAL, Meter
from loop_guard.config.file import PolicyFile, describe_changes
from loop_guard.config.schema import Config
from loop_guard.money import dollars
from loop_guard.records import Audit, Event, EventKind, Record
from loop_guard.runs import Run
from proxy.addresses import base_urls
from proxy.obstacle import find_obstacle
from proxy.pipeline import Pipeline

log = logging.getLogger("loop_guard")
BACKTEST_RUNS, BACKTEST_SPANS = 200, 10_000
P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="LiveControl")
Method = Callable[Concatenate[C, P], Coroutine[Any, Any, T]]


def on_the_proxys_loop(method: Method[C, P, T]) -> Method[C, P, T]:
    """The dashboard has a thread of its own, and the engine takes no locks."""

    @wraps(method)
    async def carried_over(self: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(method(self, *args, **kwargs), self.loop)
        )

    return carried_over


class LiveControl:
    def __init__(self, pipeline: Pipeline, store: Store, policy_file: PolicyFile, proxy_url: str) -> None:
        self.loop = asyncio.get_running_loop()
        self._pipeline, self._engine = pipeline, pipeline.engine
        self._store, self._policy_file, self._proxy_url = store, policy_file, proxy_url

    @on_the_proxys_loop
    async def budgets(self) -> Sequence[Meter]:
        return self._engine.budgets.ledger.all_meters(self._engine.config, now_us())

    @on_the_proxys_loop
    async def stop(self, trace_id: str, project: str, via: Via) -> None:
        run = await self._run(trace_id)
        what = "this run" if run else f'the project "{project}"' if project else "every project"
        event = self._event(run, project, "stop", f"A person stopped {what}.", via)
        self._record(run, event, via, "")
        if run:
            self._write(self._engine.sampler.release(run, self._engine.config.policy(run.project), now_us()))
        self._pipeline.enforce_stops()

    @on_the_proxys_loop
    async def resume(
        self, trace_id: str, project: str, via: Via, granted_nusd: int = 0, granted_steps: int = 0
    ) -> None:
        run, halts = await self._run(trace_id), self._engine.halts
        if run is None and (granted_nusd or granted_steps):
            raise Refused("Only a run can be granted money or steps. For a project, raise its limit.")
        if project and TOTAL in halts:
            raise Refused("Every project is stopped. Resume everything first.")
        if run and run.project in halts:
            raise Refused(f'The whole project "{run.project}" is stopped. Resume the project first.')
        if run is None and not (project in halts if project else halts):
            stopped = ", ".join(f'"{name}"' for name in halts)
            raise Refused(
                f'The project "{project}" is not stopped. Stopped: {stopped or "none"}.'
                if project
                else "No project is stopped. A stopped run is resumed by its id."
            )
        grants = [dollars(granted_nusd)] * bool(granted_nusd) + [f"{granted_steps:,} steps"] * bool(
            granted_steps
        )
        granted = f" with {' and '.join(grants)} more" if grants else ""
        event = self._event(run, project, "resume", f"A person resumed it{granted}.", via)
        event.granted_nusd, event.granted_steps = granted_nusd, granted_steps
        self._record(run, event, via, granted.strip())

    @on_the_proxys_loop
    async def obstacle(self, stopped: StoredRun) -> str:
        run, stop = await self._run(stopped.trace_id), stopped.stop()
        return find_obstacle(self._engine, run, stop, stopped.session, now_us()) if run and stop else ""

    @on_the_proxys_loop
    async def delete(self, trace_id: str, project: str, via: Via) -> None:
        """A live run stays in memory, so that deleting it lifts no limit and no stop."""
        await asyncio.to_thread(self._store.delete_run, trace_id)
        self._content_removed({trace_id})
        self._write([Audit(trace_id, project, now_us(), "delete", via)])

    async def prune(self) -> None:
        self._content_removed(
            await asyncio.to_thread(self._store.prune, self._engine.config.retention, now_us())
        )

    @on_the_proxys_loop
    async def halts(self) -> Sequence[Halt]:
        return [Halt(project=e.project, since_us=e.at_us, via=e.subject) for e in self._engine.halts.values()]

    @on_the_proxys_loop
    async def approvals(self) -> Sequence[Approval]:
        return self._pipeline.approvals.waiting()

    @on_the_proxys_loop
    async def decide(self, id: str, approve: bool, via: Via) -> bool:
        return self._pipeline.approvals.decide(id, approve, via)

    @on_the_proxys_loop
    async def policy_saved(self, via: Via) -> None:
        self.take_up_policy(via)

    async def backtest(self, project: str, config: Config) -> Backtest:
        """It reads only the store, so it stays off the proxy's loop."""
        recent = Choice(project=project, most_runs=BACKTEST_RUNS, most_spans=BACKTEST_SPANS)
        report = await asyncio.to_thread(try_policy, self._store, recent, config, self._engine.prices)
        stops = [msgspec.convert(stop, WouldStop, from_attributes=True) for stop in report.stops]
        return Backtest(runs_tried=report.runs_tried, stops=stops, unread_replies=report.unread_replies)

    async def base_urls(self) -> dict[str, str]:
        return base_urls(self._proxy_url, self._policy_file.config)

    def take_up_policy(self, via: str) -> None:
        engine, config = self._engine, self._policy_file.config
        changes = describe_changes(engine.config, config) if config is not engine.config else []
        engine.config = config
        if changes:
            engine.prices.set_overrides(config.prices)
            self._write([Audit("", "", now_us(), "policy", via, change) for change in changes])
            self._pipeline.wake()

    async def _run(self, trace_id: str) -> Run | None:
        run = await self._pipeline.recall(trace_id) if trace_id else None
        if trace_id and run is None:
            raise Refused(f"No agent can go on with run {trace_id}: the proxy did not record it.")
        return run

    def _content_removed(self, trace_ids: set[str]) -> None:
        live = self._engine.live.by_id
        for trace_id in trace_ids:
            self._engine.sampler.forget(trace_id)
        for trace_id in trace_ids & live.keys():
            live[trace_id].stored.clear()

    def _event(self, run: Run | None, project: str, kind: EventKind, message: str, via: Via) -> Event:
        if run is None:
            return Event("", project, now_us(), kind, "human", message=message, subject=via)
        return Event(run.trace_id, run.project, now_us(), kind, "human", step=run.steps, message=message)

    def _record(self, run: Run | None, event: Event, via: Via, detail: str) -> None:
        if run:
            run.apply(event, self._engine.config.policy(run.project))
        else:
            self._engine.note_halt(event)
        self._write([event, Audit(event.trace_id, event.project, event.at_us, event.kind, via, detail)])
        self._pipeline.wake()

    def _write(self, records: list[Record]) -> None:
        try:
            self._store.write(records)
        except OSError as error:
            log.error("A person's act is in force but not yet written down: %s", error)
