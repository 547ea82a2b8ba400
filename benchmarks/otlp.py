"""What telemetry costs. Run as `python -m benchmarks.otlp`; docs/telemetry.md has the results."""

import gzip
import random
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from benchmarks.store import interleaved_steps
from collector.otlp import exporter
from collector.otlp.decoding import JSON, PROTOBUF
from collector.otlp.receiver import Receiver
from collector.store import Store
from loop_guard.config.schema import Config
from loop_guard.prices import PriceBook
from loop_guard.records import ModelSpan
from proxy.metrics import Counts, Durations, exposition
from tests.support.otlp import encoded, request, span

SENTENCE = 'The test reads {"key": "value"} from https://example.test/a and counts each token. '


class Encoding(SpanExporter):
    """All of the SDK's work but the socket."""

    def export(self, spans):
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


@contextmanager
def new_store():
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        yield store


@contextmanager
def delays_ms():
    """How late a thread that sleeps for 1 ms wakes, as the relay's loop would for a stream's next event."""
    delays, done = [], threading.Event()

    def tick():
        while not done.is_set():
            before = time.perf_counter()
            time.sleep(0.001)
            delays.append((time.perf_counter() - before) * 1000 - 1)

    thread = threading.Thread(target=tick)
    thread.start()
    yield delays
    done.set()
    thread.join()
    delays.sort()


def records_of(steps):
    return [record for step in interleaved_steps(steps) for group in step for record in group]


def metrics_cost():
    records, counts, admissions = records_of(6400), Counts([]), Durations()
    steps = sum(type(record) is ModelSpan for record in records)
    before = time.process_time()
    counts.add(records)
    for _ in range(steps):
        admissions.add(time.perf_counter() - time.perf_counter())
    print(f"metrics: {(time.process_time() - before) / steps * 1e6:.1f} us a step")
    counts.add([ModelSpan("a", f"p{n % 200}", 0, model=f"m{n}") for n in range(1000)])
    exposition([], [])
    before = time.process_time()
    size = len(exposition(counts.families([]), []))
    print(f"scrape with every label in use: {(time.process_time() - before) * 1e3:.0f} ms, {size:,} bytes")


def export_cost(steps, content):
    records = records_of(steps)
    with new_store() as store:
        store.write(records)
        store.flush()
        sending = exporter.Exporter(store, Config, Encoding(), content=content)
        before = time.process_time()
        sending.take(records)
        sending.close(60)
        spent = time.process_time() - before
    assert sending.sent > steps and not sending.failed + sending.dropped
    print(
        f"export {steps:,} steps, content={content}: {spent * 1e3:.0f} ms, {spent / steps * 1e6:.0f} us each"
    )


def model_calls(count, text_chars):
    """Traces of up to 50 spans."""
    traces = [f"{random.getrandbits(128):032x}" for _ in range(count // 50 + 1)]
    for number in range(1, count + 1):
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.response.id": f"chatcmpl-{random.getrandbits(96):024x}",
            "gen_ai.usage.input_tokens": 1000 + number,
            "gen_ai.usage.output_tokens": 50,
            "gen_ai.input.messages": f"{number} {SENTENCE * (text_chars // len(SENTENCE))}",
        }
        yield span(number, "chat gpt-4o", attributes, trace=traces[number // 50])


def intake_cost(receiver, store, count, text_chars, media_type):
    """Through to the commit. The delays come from a second request, since measuring them takes CPU."""
    first, second = (encoded(request(*model_calls(count, text_chars)), media_type) for _ in range(2))
    zipped = gzip.compress(first)
    before = time.process_time()
    receiver.receive(zipped, media_type, "gzip")
    store.flush()
    spent = time.process_time() - before
    with delays_ms() as delays:
        receiver.receive(second, media_type)
        store.flush()
    print(
        f"intake {count:,} spans, {len(first) / 1e6:.2f} MB {media_type}: {spent * 1e3:.0f} ms; "
        f"delays p99 {delays[len(delays) * 99 // 100]:.1f} ms, worst {delays[-1]:.0f} ms"
    )


def main():
    metrics_cost()
    for steps, content in ((64, False), (6400, False), (6400, True)):
        export_cost(steps, content)
    with new_store() as store:
        receiver = Receiver(store, Config, PriceBook({}))
        receiver.receive(encoded(request(*model_calls(1, 0)), PROTOBUF), PROTOBUF)
        store.flush()
        for count, text_chars in ((10, 0), (512, 0), (20_000, 0), (512, 28_000)):
            for media_type in (PROTOBUF, JSON):
                intake_cost(receiver, store, count, text_chars, media_type)


if __name__ == "__main__":
    main()
