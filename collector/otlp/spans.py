"""Records as spans, by the GenAI conventions. What they have no name for is under `loop_guard.`."""

from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import SpanContext, SpanKind, StatusCode

from collector.otlp.stretches import Stretch, first_span_id
from loop_guard.config.schema import Upstream
from loop_guard.money import to_usd
from loop_guard.records import Event, Finding, ModelSpan, ToolSpan

_PROVIDERS = {"google": "gcp.gemini", "azure": "azure.ai.openai", "aws": "aws.bedrock", "x-ai": "x_ai"}
"""Where the conventions' name is not the price list's."""


class _GivenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    """For one thread. With `content` off, no text of a user, a model or a tool is in any span."""

    def __init__(self, *, content: bool) -> None:
        self._content, self._ids = content, _GivenIds()
        resource = Resource.create()
        if str(resource.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
            resource = resource.merge(Resource({SERVICE_NAME: "loop-guard"}))
        # A sampler that the environment names is the agents': with our parents it would leave half a tree.
        provider = TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids)
        self._tracer = provider.get_tracer("loop-guard", version("loop-guard"))

    def model_call(
        self, call: ModelSpan, stretch: Stretch, upstream: Upstream | None, content: Mapping[str, str]
    ) -> ReadableSpan:
        attributes = _shared(stretch) | {"loop_guard.step": call.step, "loop_guard.upstream": call.upstream}
        name = "unmetered call"
        if call.kind != "unmetered":
            operation = "generate_content" if call.api == "gemini" else "chat"
            operation = "embeddings" if call.kind == "embed" else operation
            name = f"{operation} {call.asked_model or call.model}".strip()
            provider = upstream.provider if upstream else ""
            attributes["gen_ai.operation.name"] = operation
            attributes["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider) or call.upstream
            attributes |= _usage(call)
        span = self._call(name, call, stretch, SpanKind.CLIENT, {**attributes, **content})
        if call.outcome != "ok":
            kind = str(call.status) if call.status >= 400 else call.outcome
            _fail(span, kind, call.error if self._content else "")
        return _ended(span, call.at_us + int(call.duration_ms * 1000))

    def tool_call(self, call: ToolSpan, stretch: Stretch, content: Mapping[str, str]) -> ReadableSpan:
        attributes = _shared(stretch) | {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.call_id,
            "loop_guard.step": call.step,
            "loop_guard.result_chars": call.result_chars,
            "loop_guard.repeats_step": call.repeats_step,
        }
        span = self._call(
            f"execute_tool {call.name}", call, stretch, SpanKind.INTERNAL, {**attributes, **content}
        )
        if call.failed:
            _fail(span, "tool_error", "")
        return _ended(span, call.at_us + int(call.duration_ms * 1000))

    def agents(self, stretch: Stretch) -> Iterator[ReadableSpan]:
        yield self._run(stretch)
        for number, part in stretch.parts.items():
            agent = stretch.agents[number]
            called = agent.parent_span_id and agent.parent_span_id not in stretch.unanswered
            parent = agent.parent_span_id if called else stretch.span_id
            attributes = {"gen_ai.agent.name": agent.name, "loop_guard.agent.kind": agent.kind}
            yield _ended(self._agent(stretch, part.span_id, parent, part.first_us, attributes), part.last_us)

    def _run(self, stretch: Stretch) -> ReadableSpan:
        row, opened, first = stretch.row, stretch.opened, first_span_id(stretch.row.trace_id)
        parent = (
            first if stretch.span_id != first else "" if opened.linked_trace_id else opened.parent_span_id
        )
        # Not `gen_ai.usage`: receivers add up a tree's tokens, and would count them twice.
        attributes = {
            "gen_ai.agent.name": next((it.name for it in stretch.agents.values() if it.kind == "main"), ""),
            "loop_guard.agent.kind": "main",
            "loop_guard.state": row.state,
            "loop_guard.stop_reason": row.stop_reason,
            "loop_guard.total.steps": row.steps,
            "loop_guard.total.input_tokens": row.input_tokens,
            "loop_guard.total.output_tokens": row.output_tokens,
            "loop_guard.total.cost_usd": _usd(row.cost_nusd),
            "loop_guard.total.unpriced_calls": row.unpriced_calls,
        }
        span = self._agent(stretch, stretch.span_id, parent, row.first_us, attributes)
        if opened.linked_trace_id and stretch.span_id == first:
            span.add_link(SpanContext(int(opened.linked_trace_id, 16), int(opened.parent_span_id, 16), True))
        for event in stretch.events:
            name = f"loop_guard.{event.kind if isinstance(event, Event) else 'finding'}"
            span.add_event(name, _given(self._event(event)), event.at_us * 1000)
        if row.state in ("stopped", "error"):
            _fail(span, row.stop_reason or "model_call_failed", "")
        return _ended(span, row.last_us)

    def _event(self, event: Event | Finding) -> dict[str, Any]:
        return {
            "loop_guard.rule": event.rule,
            "loop_guard.step": event.step,
            "loop_guard.message": event.message,
            "loop_guard.subject": event.subject,
            "loop_guard.cost_usd": _usd(event.cost_nusd),
            "loop_guard.fix": event.fix if isinstance(event, Finding) else "",
            "loop_guard.excerpt": event.excerpt if self._content else "",
        }

    def _agent(self, stretch: Stretch, span_id: str, parent: str, at_us: int, own: dict[str, Any]) -> Span:
        attributes = _shared(stretch) | {"gen_ai.operation.name": "invoke_agent"} | own
        name = f"invoke_agent {own['gen_ai.agent.name']}".strip()
        return self._start(
            name, (stretch.row.trace_id, span_id, parent), at_us, SpanKind.INTERNAL, attributes
        )

    def _call(
        self,
        name: str,
        call: ModelSpan | ToolSpan,
        stretch: Stretch,
        kind: SpanKind,
        attributes: dict[str, Any],
    ) -> Span:
        ids = call.trace_id, call.span_id, stretch.parent_of(call.agent)
        return self._start(name, ids, call.at_us, kind, attributes)

    def _start(
        self, name: str, ids: tuple[str, str, str], at_us: int, kind: SpanKind, attributes: dict[str, Any]
    ) -> Span:
        self._ids.trace_id, self._ids.span_id, parent = (int(digits or "0", 16) for digits in ids)
        under = trace.NonRecordingSpan(SpanContext(self._ids.trace_id, parent, False))
        context = trace.set_span_in_context(under, Context())
        span = self._tracer.start_span(name, context, kind, _given(attributes), start_time=at_us * 1000)
        assert isinstance(span, Span)
        return span


def _shared(stretch: Stretch) -> dict[str, Any]:
    """`session` is an id that the client gave. One that we inferred is no conversation id."""
    return {"loop_guard.project": stretch.row.project, "gen_ai.conversation.id": stretch.opened.session}


def _usage(call: ModelSpan) -> dict[str, Any]:
    return {
        "gen_ai.request.model": call.asked_model or call.model,
        "gen_ai.response.model": call.model if call.outcome == "ok" else "",
        "gen_ai.request.stream": call.stream or None,
        "gen_ai.response.id": call.reply_id,
        "gen_ai.response.finish_reasons": call.finish_reason and (call.finish_reason,),
        "gen_ai.response.time_to_first_chunk": call.first_token_ms and call.first_token_ms / 1000,
        "gen_ai.conversation.compacted": call.compacted or None,
        "gen_ai.usage.input_tokens": call.input_tokens,
        "gen_ai.usage.output_tokens": call.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.cache_read_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": call.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": call.reasoning_tokens or None,
        "loop_guard.cost_usd": _usd(call.cost_nusd),
        "loop_guard.usage_estimated": call.usage_estimated or None,
    }


def _given(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None and value != ""}


def _usd(nusd: int | None) -> float | None:
    return None if nusd is None else to_usd(nusd)


def _fail(span: Span, kind: str, description: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, description or kind)


def _ended(span: Span, at_us: int) -> ReadableSpan:
    span.end(at_us * 1000)
    return span
