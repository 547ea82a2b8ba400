"""Takes in the spans of one OTLP request after another."""

import time
from collections.abc import Callable
from threading import Lock

from msgspec import Struct, json
from xxhash import xxh3_128_digest

from collector.otlp import placing, usage
from collector.otlp.attributes import Sorter
from collector.otlp.decoding import RequestError, Span, read_request
from collector.store import Store, StoreError
from loop_guard.calls import Message
from loop_guard.capture import captured
from loop_guard.config.schema import Config, project_name
from loop_guard.prices import PriceBook
from loop_guard.records import Content, Record, ReportedSpan

INVALID = (
    "A span needs a trace id of 16 bytes and a span id of 8 (hex in JSON), and times in Unix nanoseconds."
)

_SPANS_PER_TURN = 16
_GROUP_RECORDS = 256
_GROUP_BYTES = 1 << 20
"""A proxied call waits for the journal while a group is written."""


class Report(Struct, gc=False):
    span: ReportedSpan
    text: bytes
    ours: bool
    """An `invoke_agent` span of our own export."""


class Receiver:
    def __init__(
        self, store: Store, config: Callable[[], Config], prices: PriceBook, credentials: tuple[str, ...] = ()
    ) -> None:
        self._store, self._config, self._prices, self._credentials = store, config, prices, credentials
        self._one_at_a_time = Lock()
        self.stored = self.repeated = self.rejected = 0

    def receive(self, body: bytes, media_type: str, coding: str = "", project: str = "") -> int:
        """Blocks. Returns how many spans were `INVALID`, or raises `RequestError`.

        `project` is for traces that belong to no run yet and whose resource names none.
        """
        with self._one_at_a_time:
            sorter, reports, rejected = Sorter(self._credentials), [], 0
            for count, span in enumerate(read_request(body, media_type, coding), 1):
                if _is_valid(span):
                    reports.append(self._report(span, sorter, project))
                else:
                    rejected += 1
                if count % _SPANS_PER_TURN == 0:
                    time.sleep(0)  # hands over the GIL, for which a stream would wait 5 ms
            try:
                if reports:
                    self._write(self._new(reports), sorter.credentials)
            except (OSError, StoreError) as error:
                raise RequestError(503, f"The spans cannot be stored now. {error}") from None
            self.rejected += rejected
            return rejected

    def _report(self, span: Span, sorter: Sorter, project: str) -> Report:
        attributes, texts = sorter.sort(span)
        named = usage.name_in(span.attributes, "loop_guard.project") or usage.name_in(
            span.resource, "loop_guard.project"
        )
        start_ns = span.start_ns or span.end_ns or time.time_ns()
        record = ReportedSpan(
            span.trace_id,
            project_name(named or project[: usage.MAX_NAME_CHARS]),
            start_ns // 1000,
            span_id=span.span_id,
            source_trace_id=span.trace_id,
            parent_span_id=span.parent_span_id if _is_id(span.parent_span_id, 16) else "",
            name=sorter.masked(span.name)[: usage.MAX_NAME_CHARS],
            service=usage.name_in(span.resource, "service.name"),
            operation=usage.operation_of(span.attributes),
            duration_ms=max(0, span.end_ns - start_ns) / 1e6,
            failed=span.failed,
            attributes=attributes,
        )
        if record.operation == "model":
            usage.add_usage(record, span.attributes, self._prices)
        text = json.encode(Message("other", results=texts)) if texts else b""
        return Report(record, text, "loop_guard.agent.kind" in span.attributes)

    def _new(self, reports: list[Report]) -> list[Report]:
        """Those not yet stored, each moved to its run."""
        self._store.write([])  # what an earlier fault left in memory goes first, so that it is found below
        self._store.flush(timeout_seconds=10)
        spans = [report.span for report in reports]
        with self._store.cursor() as db:
            homes, seen = placing.homes(db, spans), placing.stored(db, spans)
        new = []
        for report in reports:
            span = report.span
            own_home = placing.Home(span.trace_id, span.project, False, -1)
            home, ids = homes.setdefault(span.trace_id, own_home), (span.trace_id, span.span_id)
            if ids not in seen and span.at_us > home.pruned_until_us and not (report.ours and home.proxied):
                seen.add(ids)
                span.trace_id, span.project = home.trace_id, home.project
                new.append(report)
        self.repeated += len(reports) - len(new)
        return new

    def _write(self, reports: list[Report], credentials: list[str]) -> None:
        config = self._config()
        group: list[Record] = []
        size = 0
        for report in reports:
            span = report.span
            records: list[Record] = [span]
            if report.text:
                span.text_key = xxh3_128_digest(span.trace_id.encode() + report.text)
                records.insert(
                    0, Content(span.trace_id, span.project, span.at_us, span.text_key, report.text)
                )
            group += captured(records, config.policy(span.project), credentials)
            size += len(report.text)
            if len(group) >= _GROUP_RECORDS or size >= _GROUP_BYTES or report is reports[-1]:
                self._store.write(group)
                group, size = [], 0
        self.stored += len(reports)


def _is_valid(span: Span) -> bool:
    times_fit = 0 <= span.start_ns < 1 << 63 and 0 <= span.end_ns < 1 << 63
    return times_fit and _is_id(span.trace_id, 32) and _is_id(span.span_id, 16)


def _is_id(digits: str, length: int) -> bool:
    return len(digits) == length and bool(digits.strip("0"))
