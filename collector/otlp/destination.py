"""Where traces go, by the `[otlp]` table or the standard variables."""

from collections.abc import Mapping
from ipaddress import ip_address
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from msgspec.structs import replace

from loop_guard.config.schema import Otlp

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

_PATH = "/v1/traces"
_PROTOCOLS: dict[str, Literal["grpc", "http/protobuf"]] = {
    "grpc": "grpc",
    "http/protobuf": "http/protobuf",
    "http/json": "http/protobuf",  # the SDK writes no JSON, and a receiver takes both at one URL
}
_CONTENT_ON = ("true", "span_only", "span_and_event")


def destination(table: Otlp, environment: Mapping[str, str]) -> Otlp | None:
    """With every key filled in, or None for no export. Raises `ValueError` for a variable that is wrong."""

    def variable(name: str) -> str:
        return environment.get(f"OTEL_{name}", "").strip()

    def either(name: str) -> str:
        return variable(f"EXPORTER_OTLP_TRACES_{name}") or variable(f"EXPORTER_OTLP_{name}")

    exporters = variable("TRACES_EXPORTER").lower().replace(",", " ").split()
    by_variables = "otlp" in exporters or (bool(either("ENDPOINT")) and not exporters)
    if not table.export or variable("SDK_DISABLED").lower() == "true" or not (table.endpoint or by_variables):
        return None
    if table.endpoint:
        protocol, endpoint = table.protocol or "http/protobuf", table.endpoint
        if protocol != "grpc" and not urlsplit(endpoint).path.strip("/"):
            endpoint = endpoint.rstrip("/") + _PATH
        # The SDK adds the variable's headers to ours. Those meant for another receiver must not go here.
        others = [pair.partition("=")[0].strip().lower() for pair in either("HEADERS").split(",") if pair]
        withheld = dict.fromkeys(others, "") if either("ENDPOINT") else {}
        headers = withheld | {name.lower(): value for name, value in table.headers.items()}
        return replace(
            table, endpoint=endpoint, protocol=protocol, headers=headers, content=bool(table.content)
        )

    named = table.protocol or either("PROTOCOL").lower() or "http/protobuf"
    if named not in _PROTOCOLS:
        raise ValueError(f'OTEL_EXPORTER_OTLP_PROTOCOL is "{named}". Use grpc or http/protobuf.')
    if named == "grpc":
        endpoint = either("ENDPOINT") or "http://localhost:4317"
    else:
        base = variable("EXPORTER_OTLP_ENDPOINT") or "http://localhost:4318"
        endpoint = variable("EXPORTER_OTLP_TRACES_ENDPOINT") or base.rstrip("/") + _PATH
        if not endpoint.startswith(("http://", "https://")):
            raise ValueError("OTEL_EXPORTER_OTLP_ENDPOINT must begin with http:// or https://.")
    asked = variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT").lower() in _CONTENT_ON
    content = asked if table.content is None else table.content
    return replace(table, endpoint=endpoint, protocol=_PROTOCOLS[named], content=content)


def is_own(endpoint: str, dashboard_url: str) -> bool:
    """As far as names tell. By another name our export does come back, and is dropped as already stored."""
    theirs, ours = urlsplit(endpoint if "//" in endpoint else f"//{endpoint}"), urlsplit(dashboard_url)
    return theirs.port == ours.port and _host(theirs.hostname or "") == _host(ours.hostname or "")


def _host(name: str) -> str:
    try:
        address = ip_address(name)
    except ValueError:
        return name
    return "localhost" if address.is_loopback or address.is_unspecified else name


def open_exporter(to: Otlp) -> "SpanExporter":
    """The SDK reads the other variables itself: headers, timeout, compression and certificates."""
    headers = {name.lower(): value for name, value in to.headers.items()} or None
    if to.protocol == "grpc":
        from collector.otlp.grpc_sender import GrpcSender

        return GrpcSender(to.endpoint, headers=headers)
    from collector.otlp.sender import HttpSender

    return HttpSender(to.endpoint, headers)
