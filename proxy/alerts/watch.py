"""Watches a running server for what is worth an alert, and keeps sending until it has arrived."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import msgspec

from collector.clock import now_us
from collector.imports import live_only
from collector.store import Store, StoreError
from collector.writer import STALL_SECONDS
from loop_guard.config.file import replace_file
from loop_guard.config.schema import Webhook
from loop_guard.engine import Engine
from loop_guard.records import Event, Record
from proxy.alerts.alert import Alert, of_budget, of_event, of_failing_store
from proxy.alerts.outbox import OUTBOX_FILE, Outbox

log = logging.getLogger("loop_guard")

LOOK_S = 2.0
FIRST_RETRY_S = 2.0
LONGEST_RETRY_S = 300.0
LONGEST_RETRY_AFTER_S = 3600.0
GIVE_UP_US = 24 * 3600 * 1_000_000
CLOSING_S = 2.0
"""At shutdown, for alerts on their way. One that takes longer is sent again at the next start."""


@asynccontextmanager
async def alerting(engine: Engine, store: Store, dashboard_url: str) -> AsyncIterator[None]:
    watch = Watch(engine, store, dashboard_url)
    store.subscribe(watch.take)
    looking = asyncio.create_task(watch.keep_looking())
    try:
        yield
    finally:
        if engine.config.alerts:
            with suppress(StoreError):
                await asyncio.to_thread(store.flush, STALL_SECONDS)
        watch.close()
        await looking


class Watch:
    def __init__(self, engine: Engine, store: Store, dashboard_url: str) -> None:
        self._engine, self._store, self._dashboard_url = engine, store, dashboard_url
        self._loop, self._woken = asyncio.get_running_loop(), asyncio.Event()
        self._path = store.data_dir / OUTBOX_FILE
        self._outbox = Outbox.load(self._path)
        self._saved = msgspec.json.encode(self._outbox)
        self._events: list[Event] = []
        self._senders: dict[str, asyncio.Task[None]] = {}
        self._checked: dict[str, Webhook] = {}
        self._closed = False

    def take(self, records: Sequence[Record]) -> None:
        """On the writer's thread."""
        if self._engine.config.alerts and not self._closed:
            self._loop.call_soon_threadsafe(self._wake, [r for r in live_only(records) if type(r) is Event])

    def close(self) -> None:
        self._closed = True
        self._woken.set()

    async def keep_looking(self) -> None:
        while not self._closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_S):
                    await self._woken.wait()
            self._woken.clear()
            self._look()
            await self._save()
            for name in self._outbox.queues.keys() - self._senders.keys():
                self._senders[name] = asyncio.create_task(self._send_queue(name))
        if senders := list(self._senders.values()):
            await asyncio.wait(senders, timeout=CLOSING_S)
        for sender in senders:
            sender.cancel()
        self._look()
        await self._save()

    def _wake(self, events: list[Event]) -> None:
        self._events += events
        self._woken.set()

    def _look(self) -> None:
        config, now, outbox = self._engine.config, now_us(), self._outbox
        events, self._events = self._events, []
        if not config.alerts:
            return
        self._check(config.alerts)
        alerts = [*filter(None, map(of_event, events))]
        stops = [event for event in events if event.kind == "stop" and event.needed_nusd]
        meters = self._engine.budgets.ledger.all_meters(config, now)
        conditions = [condition for meter in meters for condition in of_budget(meter, stops, now)]
        if self._store.health().failing:
            conditions.append(of_failing_store(now))
        outbox.forget_old(now)
        for name, webhook in config.alerts.items():
            for condition in conditions:
                if condition.alert.is_for(webhook):
                    outbox.add_once(name, condition)
            for alert in alerts:
                if alert.is_for(webhook):
                    outbox.add(name, alert)

    def _check(self, webhooks: dict[str, Webhook]) -> None:
        """A missing secret is told at once, not when the first alert is lost."""
        from proxy.alerts.delivery import problem_with  # a server with no webhooks needs no httpx

        if webhooks != self._checked:
            self._checked = webhooks
            for name, webhook in webhooks.items():
                if problem := problem_with(webhook):
                    log.error("Alerts for %r cannot be sent: %s.", name, problem)

    async def _save(self) -> None:
        if (state := msgspec.json.encode(self._outbox)) != self._saved:
            with suppress(OSError):  # a full disk is itself worth an alert
                await asyncio.to_thread(self._write, state)
                self._saved = state

    def _write(self, state: bytes) -> None:
        self._path.touch(0o600)
        replace_file(self._path, state)

    async def _send_queue(self, name: str) -> None:
        try:
            while queue := self._outbox.queues.get(name):
                if not await self._send(name, queue[0]):
                    return
                self._outbox.remove_first(name)
                self._woken.set()
        finally:
            del self._senders[name]

    async def _send(self, name: str, alert: Alert) -> bool:
        """False when the server is closing and the alert is left for the next start."""
        from proxy.alerts.delivery import deliver

        pause_s = FIRST_RETRY_S
        while (webhook := self._engine.config.alerts.get(name)) and (
            failure := await deliver(webhook, alert, self._dashboard_url)
        ):
            if not failure.worth_retrying or now_us() - alert.at_us > GIVE_UP_US:
                log.error("The alert %s for %r is given up: %s.", alert.type, name, failure.cause)
                break
            if self._closed:
                return False
            asked_s = min(failure.retry_after_s or 0, LONGEST_RETRY_AFTER_S)
            wait_s = max(asked_s, pause_s * random.uniform(0.75, 1.25))
            log.warning("An alert for %r is sent again in %.0f s: %s.", name, wait_s, failure.cause)
            await asyncio.sleep(wait_s)
            pause_s = min(pause_s * 2, LONGEST_RETRY_S)
        return True
