"""The queue of records that wait to be exported, and the thread that sends them."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from threading import Event as Flag
from threading import Lock, Thread

from msgspec import DecodeError
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from collector import clock, reading
from collector.imports import live_only
from collector.otlp import messages
from collector.otlp.spans import Spans
from collector.otlp.stretches import Stretches
from collector.store import Store, StoreError
from loop_guard import records as r
from loop_guard.config.file import replace_file
from loop_guard.config.schema import Config

log = logging.getLogger(__name__)

MAX_QUEUED = 50_000
"""Records, of which a step makes about three. None holds content."""
CLOSE_SECONDS = 5.0
OPEN_FILE = "otlp-open.msgpack"
"""In the data folder: the stretches still open, so that a crash leaves no span without its parent."""

_TICK_SECONDS = 1.0
_ROUND_RECORDS = 1024
_REQUEST_SPANS = 512
_REQUEST_TEXT_CHARS = 500_000
"""A character takes up to four bytes, and a gRPC server usually takes 4 MiB."""
_SPANS_PER_TURN = 16
_WANTED = {r.RunOpened, r.AgentStarted, r.CallStarted, r.ModelSpan, r.ToolSpan, r.Event, r.Finding}


class Exporter:
    """Its counts are of spans."""

    def __init__(
        self, store: Store, config: Callable[[], Config], sender: SpanExporter, *, content: bool
    ) -> None:
        self._store, self._config, self._sender, self._content = store, config, sender, content
        self._spans = Spans(content=content)
        self._file = store.data_dir / OPEN_FILE
        try:
            self._stretches = Stretches(self._recall, self._file.read_bytes())
        except (OSError, DecodeError):
            self._stretches = Stretches(self._recall)
        self._queue: deque[r.Record] = deque()
        self._lock, self._closing, self._given_up = Lock(), Flag(), Flag()
        self._failing = False
        self.sent = self.failed = self.dropped = 0
        self._thread = Thread(target=self._run, name="otlp-exporter", daemon=True)
        self._thread.start()

    @property
    def queued(self) -> int:
        """Records."""
        return len(self._queue)

    def take(self, records: Sequence[r.Record]) -> None:
        """The store's subscriber. It never waits for the collector."""
        wanted = [record for record in live_only(records) if type(record) in _WANTED and record.trace_id]
        with self._lock:
            room = MAX_QUEUED - len(self._queue)
            self._queue.extend(wanted[:room])
            self.dropped += _count_spans(wanted[room:])

    def close(self, seconds: float = CLOSE_SECONDS) -> None:
        """Ends every stretch and sends what it can in that time."""
        deadline = time.monotonic() + seconds
        with suppress(StoreError):
            self._store.flush(seconds / 2)
        self._closing.set()
        self._thread.join(deadline - time.monotonic())
        self._given_up.set()
        if self._thread.is_alive():
            with self._lock:
                self.dropped += _count_spans(self._queue)
                self._queue.clear()
            log.warning(
                "The OTLP collector did not answer within %g s, so the last spans were not sent.", seconds
            )
        self._sender.shutdown()

    def _run(self) -> None:
        last = False
        while not last and not self._given_up.is_set():
            closing = self._closing.wait(0 if len(self._queue) >= _ROUND_RECORDS else _TICK_SECONDS)
            with self._lock:
                records = [self._queue.popleft() for _ in range(min(len(self._queue), _ROUND_RECORDS))]
                last = closing and not self._queue
            settled = self.sent + self.failed
            try:
                self._export(records, last)
            except Exception:
                self.failed += max(0, _count_spans(records) - (self.sent + self.failed - settled))
                log.exception("A batch of spans could not be exported.")

    def _export(self, records: list[r.Record], last: bool) -> None:
        batch: list[ReadableSpan] = []
        text_chars, was_open = 0, len(self._stretches)
        for span, chars in self._spans_of(records, last):
            if len(batch) == _REQUEST_SPANS or (batch and text_chars + chars > _REQUEST_TEXT_CHARS):
                self._send(batch)
                batch, text_chars = [], 0
            batch.append(span)
            text_chars += chars
            if len(batch) % _SPANS_PER_TURN == 0:
                time.sleep(0)  # hands over the GIL, for which a stream would wait 5 ms
        changed = records or was_open != len(self._stretches)
        if changed and len(self._queue) < _ROUND_RECORDS and not self._given_up.is_set():
            with suppress(OSError):  # on a full disk, export goes on
                replace_file(self._file, self._stretches.save())
        if batch:
            self._send(batch)

    def _spans_of(self, records: list[r.Record], last: bool) -> Iterator[tuple[ReadableSpan, int]]:
        """Each with the size of its content or its events."""
        now_us, upstreams = clock.now_us(), self._config().upstreams
        calls = list(self._stretches.add(records, now_us))
        keys = [key for call, _ in calls for key in messages.keys_of(call) if key] if self._content else []
        stored = self._store.load_messages(keys) if keys else {}
        for call, stretch in calls:
            content = messages.content_of(call, stored) if stored else {}
            if isinstance(call, r.ModelSpan):
                span = self._spans.model_call(call, stretch, upstreams.get(call.upstream), content)
            else:
                span = self._spans.tool_call(call, stretch, content)
            yield span, sum(map(len, content.values()))
        for stretch in self._stretches.close(now_us, everything=last):
            for span in self._spans.agents(stretch):
                yield span, sum(len(str(event.attributes)) for event in span.events)

    def _send(self, spans: list[ReadableSpan]) -> None:
        if not self._given_up.is_set() and self._sender.export(spans) is SpanExportResult.SUCCESS:
            rejected = min(len(spans), getattr(self._sender, "rejected", 0))
            self.sent += len(spans) - rejected
            self.failed += rejected
            if self._failing:
                log.warning("The OTLP collector takes spans again. %d were lost.", self.failed + self.dropped)
            self._failing = False
        else:
            self.failed += len(spans)
            self._failing = True

    def _recall(self, trace_ids: Collection[str]) -> list[r.RunOpened | r.AgentStarted]:
        where, values = "trace_id IN (SELECT unnest(?)) ORDER BY seq", [list(trace_ids)]
        with self._store.cursor() as db:
            openings = reading.select(db, r.RunOpened, "openings", where, values)
            return [*openings, *reading.select(db, r.AgentStarted, "agents", where, values)]


def _count_spans(records: Iterable[r.Record]) -> int:
    return sum(isinstance(record, r.ModelSpan | r.ToolSpan) for record in records)
