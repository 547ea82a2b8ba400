"""The SDK's gRPC exporter, with the reply that it throws away looked at."""

from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

from collector.otlp.sender import rejected_in


class GrpcSender(OTLPSpanExporter):
    rejected = 0
    """As in `HttpSender`."""

    def _initialize_channel_and_stub(self) -> None:
        """The SDK takes no interceptor. It calls this at the start, and again to reconnect."""
        super()._initialize_channel_and_stub()  # type: ignore[no-untyped-call]
        stub: Any = self._client
        send = stub.Export

        def send_and_read(**call: Any) -> None:
            self.rejected = rejected_in(send(**call))

        stub.Export = send_and_read
