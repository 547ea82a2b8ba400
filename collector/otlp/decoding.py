"""An OTLP/HTTP request, in either encoding, as plain spans; and the replies to it."""

import gzip
import json
import re
import zlib
from base64 import b64encode
from collections.abc import Iterator
from functools import cache
from io import BytesIO
from typing import Any

from msgspec import Struct

PROTOBUF, JSON = "application/x-protobuf", "application/json"
MAX_BYTES = 16 << 20
"""As sent, and again once it is inflated."""
MAX_SPANS = 20_000
MAX_VALUES = 1_000_000
"""Attributes, their elements, events and the like, over a whole request."""
MAX_DEPTH = 24

Attributes = dict[str, Any]

_HEX = re.compile(r"[0-9a-fA-F]*")


class RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Span(Struct, kw_only=True, gc=False):
    """Ids are lower-case hex, and may be of any length."""

    trace_id: str
    span_id: str
    parent_span_id: str
    name: str
    start_ns: int
    end_ns: int
    failed: bool
    status_message: str
    attributes: Attributes
    events: list[tuple[str, Attributes]]
    resource: Attributes


def too_large(what: str) -> RequestError:
    return RequestError(413, f"The request is over the limit of {what}. Send smaller batches.")


def read_request(body: bytes, media_type: str, coding: str) -> Iterator[Span]:
    """Raises `RequestError`, also part of the way through."""
    if media_type not in (PROTOBUF, JSON):
        raise RequestError(415, f"Content-Type must be {PROTOBUF} or {JSON}.")
    if coding not in ("", "identity", "gzip"):
        raise RequestError(415, "Content-Encoding must be gzip, or absent.")
    if coding == "gzip":
        try:
            body = gzip.GzipFile(fileobj=BytesIO(body)).read(MAX_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise RequestError(400, "The body is not whole, valid gzip.") from None
    if len(body) > MAX_BYTES:
        raise too_large(f"{MAX_BYTES >> 20} MiB")
    for count, span in enumerate((_Json() if media_type == JSON else _Protobuf()).spans(body)):
        if count == MAX_SPANS:
            raise too_large(f"{MAX_SPANS:,} spans")
        yield span


def success(media_type: str, rejected: int, why: str) -> bytes:
    if media_type == JSON:
        partial = {"rejectedSpans": str(rejected), "errorMessage": why}
        return json.dumps({"partialSuccess": partial} if rejected else {}).encode()
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    part = service.ExportTracePartialSuccess(rejected_spans=rejected, error_message=why) if rejected else None
    return service.ExportTraceServiceResponse(partial_success=part).SerializeToString()


def failure(media_type: str, message: str) -> bytes:
    """A `google.rpc.Status`. The specification has no use for its code."""
    if media_type == JSON:
        return json.dumps({"message": message}).encode()
    from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

    return bytes(Status(message=message).SerializeToString())


class _Reader:
    def __init__(self) -> None:
        self._room = MAX_VALUES

    def _counted(self, values: Any, depth: int = 0) -> Any:
        self._room -= len(values)
        if self._room < 0:
            raise too_large(f"{MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise RequestError(400, f"An attribute is nested more than {MAX_DEPTH} deep.")
        return values


class _Protobuf(_Reader):
    def spans(self, body: bytes) -> Iterator[Span]:
        from google.protobuf.message import DecodeError

        request_type, span_type = _lenient_types()
        try:
            for group in self._counted(request_type.FromString(body).resource_spans):
                resource = self._attributes(group.resource.attributes)
                for scope in self._counted(group.scope_spans):
                    for encoded in scope.spans:
                        yield self._span(span_type.FromString(encoded), resource)
        except DecodeError:
            raise RequestError(
                400, "The body is not OTLP traces in protobuf, or is nested too deep."
            ) from None

    def _span(self, span: Any, resource: Attributes) -> Span:
        return Span(
            trace_id=span.trace_id.hex(),
            span_id=span.span_id.hex(),
            parent_span_id=span.parent_span_id.hex(),
            name=_text(span.name),
            start_ns=span.start_time_unix_nano,
            end_ns=span.end_time_unix_nano,
            failed=span.status.code == 2,
            status_message=_text(span.status.message),
            attributes=self._attributes(span.attributes),
            events=[(_text(it.name), self._attributes(it.attributes)) for it in self._counted(span.events)],
            resource=resource,
        )

    def _attributes(self, pairs: Any, depth: int = 0) -> Attributes:
        return {_text(pair.key): self._value(pair.value, depth) for pair in self._counted(pairs, depth)}

    def _value(self, value: Any, depth: int) -> Any:
        match kind := value.WhichOneof("value"):
            case "string_value":
                return _text(value.string_value)
            case "array_value":
                return [
                    self._value(it, depth + 1) for it in self._counted(value.array_value.values, depth + 1)
                ]
            case "kvlist_value":
                return self._attributes(value.kvlist_value.values, depth + 1)
            case "bytes_value":
                return b64encode(value.bytes_value).decode()
        return getattr(value, kind) if kind else None


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


@cache
def _lenient_types() -> tuple[Any, Any]:
    """OTLP's own schema, with bytes in the place of strings and of spans.

    So one string of bad UTF-8 does not fail a whole batch, and each span is parsed by itself: the parser
    holds the GIL, and the limits apply before much is built.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    from opentelemetry.proto.common.v1 import common_pb2
    from opentelemetry.proto.resource.v1 import resource_pb2
    from opentelemetry.proto.trace.v1 import trace_pb2

    pool, package = descriptor_pool.DescriptorPool(), trace_pb2.DESCRIPTOR.package
    for module in (common_pb2, resource_pb2, trace_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in file.message_type:
            for field in [field for it in (message, *message.nested_type) for field in it.field]:
                if field.type == field.TYPE_STRING or field.type_name == f".{package}.Span":
                    field.type = field.TYPE_BYTES
                    field.ClearField("type_name")
        pool.Add(file)
    # `TracesData` is the request under another name.
    request, span = (pool.FindMessageTypeByName(f"{package}.{name}") for name in ("TracesData", "Span"))
    return message_factory.GetMessageClass(request), message_factory.GetMessageClass(span)


class _Json(_Reader):
    """Ids are hex, an integer may be a string, null is an absent field, and unknown fields are ignored."""

    def spans(self, body: bytes) -> Iterator[Span]:
        try:
            for group in self._list(json.loads(body, object_hook=self._object), "resourceSpans"):
                resource = self._attributes(group.get("resource") or {}, "attributes")
                for scope in self._list(group, "scopeSpans"):
                    for span in self._list(scope, "spans"):
                        yield self._span(span, resource)
        except json.JSONDecodeError as error:
            raise RequestError(400, f"The body is not JSON: {error}.") from None
        except RecursionError:
            raise RequestError(400, "The body is nested too deep.") from None
        except (AttributeError, TypeError, ValueError, OverflowError):
            raise RequestError(400, "The body is not OTLP traces: a field has the wrong type.") from None

    def _object(self, fields: Attributes) -> Attributes:
        """Python code, so that other threads get their turn while a large body is parsed."""
        if "key" in fields or not fields:
            self._counted((fields,))
        return fields

    def _list(self, owner: Any, field: str, depth: int = 0) -> list[Any]:
        values = owner.get(field) or []
        if not isinstance(values, list):
            raise TypeError
        self._counted((), depth)
        return values

    def _span(self, span: Any, resource: Attributes) -> Span:
        status, events = span.get("status") or {}, self._counted(self._list(span, "events"))
        return Span(
            trace_id=_hex(span.get("traceId")),
            span_id=_hex(span.get("spanId")),
            parent_span_id=_hex(span.get("parentSpanId")),
            name=_string(span.get("name")),
            start_ns=int(span.get("startTimeUnixNano") or 0),
            end_ns=int(span.get("endTimeUnixNano") or 0),
            failed=status.get("code") in (2, "2", "STATUS_CODE_ERROR"),
            status_message=_string(status.get("message")),
            attributes=self._attributes(span, "attributes"),
            events=[(_string(it.get("name")), self._attributes(it, "attributes")) for it in events],
            resource=resource,
        )

    def _attributes(self, owner: Any, field: str, depth: int = 0) -> Attributes:
        pairs = self._list(owner, field, depth)
        return {_string(pair.get("key")): self._value(pair.get("value") or {}, depth) for pair in pairs}

    def _value(self, value: Any, depth: int) -> Any:
        for kind, given in value.items():
            if given is None:
                continue
            match kind:
                case "stringValue" | "bytesValue":
                    return _string(given)
                case "intValue":
                    return int(given)
                case "doubleValue":
                    return float(given)
                case "boolValue":
                    return given in (True, "true")
                case "arrayValue":
                    values = self._counted(self._list(given, "values", depth + 1))
                    return [self._value(it, depth + 1) for it in values]
                case "kvlistValue":
                    return self._attributes(given, "values", depth + 1)
        return None


def _string(given: Any) -> str:
    """JSON can spell a lone surrogate, which UTF-8 cannot."""
    text: str = "" if given is None else given
    return text if text.isascii() else _text(text.encode(errors="surrogatepass"))


def _hex(given: Any) -> str:
    return given.lower() if given and _HEX.fullmatch(given) else ""
