"""The SDK's HTTP exporter, with the replies that it takes for a success looked at."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from requests import Response, Session

log = logging.getLogger(__name__)


class HttpSender(OTLPSpanExporter):
    def __init__(self, endpoint: str | None, headers: dict[str, str] | None) -> None:
        self.rejected = 0
        """Spans of the latest request that the collector did not take, though it took the request."""
        session = Session()
        session.hooks["response"].append(self._read)
        super().__init__(endpoint, headers=headers, session=session)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.rejected = 0
        return super().export(spans)

    def _read(self, reply: Response, **_: Any) -> None:
        if 300 <= reply.status_code < 400:  # the SDK neither follows it nor minds it
            raise ValueError(f"a redirect ({reply.status_code}). Give the collector's final URL")
        if reply.ok:
            with suppress(DecodeError):
                self.rejected = rejected_in(ExportTraceServiceResponse.FromString(reply.content))


def rejected_in(reply: ExportTraceServiceResponse) -> int:
    """Logs the collector's reason."""
    part = reply.partial_success
    if part.rejected_spans > 0:
        log.warning("The OTLP collector rejected %d spans: %.200s", part.rejected_spans, part.error_message)
    return max(0, part.rejected_spans)
