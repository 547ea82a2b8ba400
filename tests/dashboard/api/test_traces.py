import asyncio
import errno
import io

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from collector.journal import Journal
from collector.otlp.decoding import JSON, MAX_BYTES, PROTOBUF
from tests.support.agent import Agent
from tests.support.otlp import TRACE, chat, encoded, post, report, request, span
from tests.support.server import MODEL, spans

both = pytest.mark.parametrize("media_type", [JSON, PROTOBUF])


async def test_the_real_sdk_exports_into_the_run_that_it_started(proxy):
    url, headers = f"{proxy.addresses.dashboard_url}/v1/traces", {"authorization": f"Bearer {proxy.token}"}
    sdk = TracerProvider(shutdown_on_exit=False)
    sdk.add_span_processor(
        BatchSpanProcessor(OTLPSpanExporter(url, headers=headers, compression=Compression.Gzip))
    )
    tracer, carried = sdk.get_tracer("agent"), {}
    with tracer.start_as_current_span("invoke_agent") as root:
        with tracer.start_as_current_span("chat", attributes={"gen_ai.request.model": MODEL}) as call:
            TraceContextTextMapPropagator().inject(carried)
            got = await Agent(proxy, headers=carried).step()
            call.set_attributes({"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20})
        tracer.start_span("query the database").end()
    await asyncio.to_thread(sdk.shutdown)

    run = await proxy.run(f"{root.context.trace_id:032x}")
    assert (run["trace_id"], run["steps"], run["cost_usd"]) == (got.trace_id, 1, 0.0006)
    assert [item["name"] for item in spans(run, "reported")] == ["invoke_agent", "chat", "query the database"]


@both
async def test_replies_and_errors_are_in_the_requests_encoding(proxy, media_type):
    async def message(status, body, **headers):
        got = await post(proxy, body, media_type, **headers)
        assert (got.status, got.headers["content-type"]) == (status, media_type)
        return got.json["message"] if media_type == JSON else Status.FromString(got.body).message

    whole = await post(proxy, encoded(request(span(1)), media_type), f"{media_type}; charset=utf-8")
    assert (whole.status, whole.headers["content-type"]) == (200, media_type)
    assert whole.body == (b"{}" if media_type == JSON else b"")

    assert (await post(proxy, b"{}" if media_type == JSON else b"", media_type)).status == 200

    part = await post(
        proxy, encoded(request(span(2), span(0), span(3, trace="abcd")), media_type), media_type
    )
    if media_type == JSON:
        assert part.json["partialSuccess"]["rejectedSpans"] == "2"
    else:
        assert ExportTraceServiceResponse.FromString(part.body).partial_success.rejected_spans == 2
    assert len((await proxy.run(TRACE))["spans"]) == 2

    assert "The body is not" in await message(400, b"\x0a\xff")
    assert "token" in await message(401, b"", authorization="Bearer wrong")
    assert "16 MiB" in await message(413, io.BytesIO(bytes(MAX_BYTES + 1)))


async def test_a_full_disk_asks_for_a_retry_which_is_stored_once(proxy, monkeypatch):
    def append(self, records):
        if records:
            raise OSError(errno.ENOSPC, "No space left on device")

    call = chat(1)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", append)
        got = await post(proxy, encoded(request(call), JSON), JSON)
    assert (got.status, got.headers["retry-after"]) == (503, "1") and "No space" in got.json["message"]
    await report(proxy, call)
    assert len((await proxy.run(TRACE))["spans"]) == 1


async def test_a_body_that_is_slow_gets_a_status_that_clients_retry(proxy, monkeypatch):
    async def slowly():
        yield b"{"
        await asyncio.Event().wait()

    monkeypatch.setattr("dashboard.api.traces.BODY_S", 0.05)
    got = await post(proxy, slowly(), JSON)
    assert got.status == 503 and "did not arrive" in got.json["message"]
