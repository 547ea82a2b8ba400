"""Joins OTLP export, OTLP intake and metrics to a running server."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from fastapi import APIRouter

from collector.clock import now_us
from collector.otlp.destination import destination, is_own, open_exporter
from collector.otlp.receiver import Receiver
from collector.store import Store, StoreError
from collector.transcripts import Copier
from dashboard.api.metrics import metrics_router
from dashboard.api.traces import traces_router
from proxy.metrics import Counts, Family, exposition, single
from proxy.pipeline import Pipeline

if TYPE_CHECKING:
    from collector.otlp.exporter import Exporter

log = logging.getLogger("loop_guard")


class Telemetry:
    def __init__(self, pipeline: Pipeline, store: Store, dashboard_url: str, token: str) -> None:
        """On the proxy's loop. Raises `ValueError` or `OSError` when the settings for export are wrong."""
        self._pipeline, self._store, self._loop = pipeline, store, asyncio.get_running_loop()
        engine = pipeline.engine
        self._counts = Counts(engine.config.projects)
        self._receiver = Receiver(store, lambda: engine.config, engine.prices, (token,))
        self.copier = Copier(store, lambda: engine.config)
        store.subscribe(self.copier.take)
        self.exporter = self._start_export(dashboard_url)
        store.subscribe(self._counts.add)

    def routers(self) -> list[APIRouter]:
        return [traces_router(self._receiver), metrics_router(self._scrape)]

    async def aclose(self) -> None:
        await asyncio.to_thread(self.copier.close)
        if self.exporter:
            await asyncio.to_thread(self.exporter.close)

    def _start_export(self, dashboard_url: str) -> "Exporter | None":
        engine = self._pipeline.engine
        to = destination(engine.config.otlp, os.environ)
        if to is None or to.endpoint is None:
            return None
        if is_own(to.endpoint, dashboard_url):
            log.info("The OTLP endpoint is this server's own intake, so nothing is exported.")
            return None
        from collector.otlp.exporter import Exporter

        exporter = Exporter(self._store, lambda: engine.config, open_exporter(to), content=bool(to.content))
        self._store.subscribe(exporter.take)
        log.info(
            "Runs are exported by OTLP (%s), %s content.", to.protocol, "with" if to.content else "without"
        )
        return exporter

    async def _scrape(self) -> bytes:
        await asyncio.to_thread(self._catch_up)
        live = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._live(), self._loop))
        histograms = [
            ("call_duration_seconds", "Calls, from start to end.", self._counts.call_durations),
            (
                "admission_seconds",
                "From a request's last byte until it may go upstream.",
                self._pipeline.admissions,
            ),
        ]
        return await asyncio.to_thread(lambda: exposition([*live, *self._queues()], histograms))

    def _catch_up(self) -> None:
        with suppress(StoreError):  # that is when its metrics matter most
            self._store.flush(0.4)

    async def _live(self) -> list[Family]:
        """On the proxy's loop, since the engine takes no locks."""
        pipeline, engine = self._pipeline, self._pipeline.engine
        return [
            *self._counts.families(engine.budgets.ledger.all_meters(engine.config, now_us())),
            single("gauge", "calls_in_flight", "Calls that are upstream now.", len(pipeline.calls)),
            single(
                "gauge", "approvals_waiting", "Replies held for a person.", len(pipeline.approvals.waiting())
            ),
            single("gauge", "live_runs", "Runs in memory.", len(engine.live.by_id)),
            single("counter", "relay_cpu_seconds", "CPU time of the thread that relays.", time.thread_time()),
        ]

    def _queues(self) -> Iterator[Family]:
        health, receiver, exporter = self._store.health(), self._receiver, self.exporter
        yield single("gauge", "store_backlog_bytes", "In the journal, not yet stored.", health.backlog_bytes)
        yield single("counter", "store_records_lost", "Records that were not stored.", health.records_lost)
        yield single("gauge", "store_failing", "1 while the store cannot be written.", health.failing)
        yield single("gauge", "store_size_bytes", "The store on disk.", health.size_bytes)
        taken = [((result,), getattr(receiver, result)) for result in ("stored", "repeated", "rejected")]
        yield Family("counter", "otlp_received_spans", "Spans taken in.", ("result",), taken)
        copies = [((result,), getattr(self.copier, result)) for result in ("written", "failed", "dropped")]
        yield Family("counter", "transcripts", "Copies of kept runs.", ("result",), copies)
        yield single("gauge", "transcripts_queued", "Runs that wait to be copied.", self.copier.queued)
        if exporter:
            sent = [((result,), getattr(exporter, result)) for result in ("sent", "failed", "dropped")]
            yield Family("counter", "otlp_exported_spans", "Spans given to export.", ("result",), sent)
            yield single("gauge", "otlp_queued_records", "Records that wait for export.", exporter.queued)
