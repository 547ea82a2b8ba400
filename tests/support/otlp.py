"""OTLP requests to send, and collectors on loopback to export to."""

import base64
import copy
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager

from aiohttp import web
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from collector.otlp.decoding import JSON, PROTOBUF, read_request
from tests.support.server import MODEL

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def span_id(number):
    return f"{number:016x}"


def traceparent(number, trace=TRACE):
    return {"traceparent": f"00-{trace}-{span_id(number)}-01"}


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    kind = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}[type(value)]
    return {kind: str(value) if kind == "intValue" else value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(number, name="work", attributes=None, parent=None, trace=TRACE, **fields):
    """In OTLP's JSON. It began five seconds ago and ends now."""
    return {
        "traceId": trace,
        "spanId": span_id(number),
        "parentSpanId": span_id(parent) if parent else "",
        "name": name,
        "startTimeUnixNano": str(time.time_ns() - 5 * 10**9),
        "endTimeUnixNano": str(time.time_ns()),
        "attributes": pairs(attributes or {}),
    } | fields


def chat(number, tokens=(100, 20), reply_id="", **fields):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL}
    if tokens:
        attributes |= {"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": tokens[1]}
    return span(number, f"chat {MODEL}", attributes | {"gen_ai.response.id": reply_id}, **fields)


def request(*spans, resource=None):
    described = {"attributes": pairs({"service.name": "agent"} | (resource or {}))}
    return {"resourceSpans": [{"resource": described, "scopeSpans": [{"spans": list(spans)}]}]}


def encoded(body, media_type):
    if media_type == JSON:
        return json.dumps(body).encode()
    body = copy.deepcopy(body)
    for item in body["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for name in ("traceId", "spanId", "parentSpanId"):
            item[name] = base64.b64encode(bytes.fromhex(item[name])).decode()
    return ParseDict(body, ExportTraceServiceRequest()).SerializeToString()


async def post(proxy, body, media_type=PROTOBUF, **headers):
    return await proxy.api("/v1/traces", "POST", data=body, headers={"content-type": media_type} | headers)


async def report(proxy, *spans, resource=None):
    got = await post(proxy, encoded(request(*spans, resource=resource), JSON), JSON)
    assert (got.status, got.json) == (200, {})


class Collector:
    def __init__(self):
        self.bodies, self.headers, self.url, self.status = [], [], "", 200
        self.reply = b""

    @property
    def spans(self):
        return [item for body in list(self.bodies) for item in read_request(body, PROTOBUF, "")]

    def named(self, start):
        return [item for item in self.spans if item.name.startswith(start)]

    def root(self):
        """Checks that the spans are one whole tree."""
        ids = [item.span_id for item in self.spans]
        assert len(set(ids)) == len(ids) and len({item.trace_id for item in self.spans}) == 1
        (root,) = [item for item in self.spans if item.parent_span_id not in ids]
        return root


@asynccontextmanager
async def http_collector():
    collector = Collector()

    async def take(incoming):
        if collector.status == 200:
            collector.bodies.append(await incoming.read())
            collector.headers.append(incoming.headers)
        return web.Response(status=collector.status, body=collector.reply, content_type=PROTOBUF)

    app = web.Application(client_max_size=1 << 26)
    app.router.add_post("/v1/traces", take)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    collector.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield collector
    finally:
        await runner.cleanup()


@contextmanager
def grpc_collector():
    import grpc
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

    collector = Collector()

    class Servicer(service.TraceServiceServicer):
        def Export(self, incoming, context):
            collector.bodies.append(incoming.SerializeToString())
            collector.headers.append(dict(context.invocation_metadata()))
            return ExportTraceServiceResponse.FromString(collector.reply)

    server = grpc.server(ThreadPoolExecutor(1))
    service.add_TraceServiceServicer_to_server(Servicer(), server)
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield collector
    finally:
        server.stop(0).wait()
