"""What a reported span says of a model call, under the names of any convention in use, and its price."""

from typing import Literal

from collector.otlp.decoding import Attributes
from loop_guard.calls import Message, Reply, Usage
from loop_guard.config.schema import Upstream
from loop_guard.grouping.links import is_unique
from loop_guard.prices import PriceBook
from loop_guard.records import ReportedSpan

Operation = Literal["model", "tool", "agent", "other"]

MAX_NAME_CHARS = 200
_MOST = 1_000_000_000

# In each row the current GenAI name is first. Then come its older ones, OpenLLMetry's and OpenInference's.
_INPUT = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")
_OUTPUT = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion")
_CACHE_READ = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "llm.token_count.prompt_details.cache_read",
)
_CACHE_WRITE = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_REASONING = (
    "gen_ai.usage.reasoning.output_tokens",
    "gen_ai.usage.reasoning_tokens",
    "llm.token_count.completion_details.reasoning",
)
_COST_USD = ("loop_guard.cost_usd", "gen_ai.usage.cost", "llm.cost.total")
_ASKED_MODEL = ("gen_ai.request.model", "llm.model_name", "embedding.model_name")
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_OPERATION = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")

NAMING_KEYS = frozenset(
    (*_ASKED_MODEL, *_PROVIDER, *_OPERATION, "gen_ai.response.model", "gen_ai.response.id")
)

_OPERATIONS: dict[Operation, tuple[str, ...]] = {
    "model": ("chat", "text_completion", "generate_content", "embeddings", "llm", "embedding"),
    "tool": ("execute_tool", "tool"),
    "agent": ("invoke_agent", "invoke_workflow", "agent", "workflow"),
    # These can carry the sum of the calls inside them, or the usage of a call that was made earlier.
    "other": ("chain", "task", "create_agent", "fetch_response", "plan"),
}
_OPERATION_OF = {name: operation for operation, names in _OPERATIONS.items() for name in names}

_PRICE_LISTS = {
    "gcp": "google",
    "gemini": "google",
    "vertex_ai": "google",
    "az": "azure",
    "x_ai": "x-ai",
    "xai": "x-ai",
    "mistral_ai": "mistral",
}
"""By the first part of a provider's name, where the price list has another."""


def operation_of(attributes: Attributes) -> Operation:
    if known := _OPERATION_OF.get(name_in(attributes, *_OPERATION).lower()):
        return known
    # Early instrumentation names no operation.
    has_usage = _number(attributes, _INPUT + _OUTPUT) is not None
    return "model" if has_usage and "gen_ai.agent.name" not in attributes else "other"


def add_usage(span: ReportedSpan, attributes: Attributes, prices: PriceBook) -> None:
    counts = [_number(attributes, keys) for keys in (_INPUT, _OUTPUT, _CACHE_READ, _CACHE_WRITE, _REASONING)]
    given, output, read, written, reasoning = (int(count or 0) for count in counts)
    # Older instrumentation passes on Anthropic's count, which leaves out the cache.
    whole = given if given >= read + written else given + read + written
    span.input_tokens, span.output_tokens, span.reasoning_tokens = whole, output, reasoning
    span.cache_read_tokens, span.cache_write_tokens = read, written
    span.usage_estimated = attributes.get("loop_guard.usage_estimated") is True
    asked, reply_id = name_in(attributes, *_ASKED_MODEL), name_in(attributes, "gen_ai.response.id")
    span.model = name_in(attributes, "gen_ai.response.model") or asked
    span.reply_id = reply_id if is_unique(reply_id) else ""
    cost_usd = _number(attributes, _COST_USD)
    span.counted = not span.failed or bool(whole or output) or cost_usd is not None
    if whole or output or cost_usd is not None:
        upstream, model = _price_entry(
            prices, name_in(attributes, *_PROVIDER), (span.model, asked), span.at_us
        )
        # With one name for the model asked and the one that answered, the book learns nothing from this,
        # and so no report changes what a budget holds.
        reply = Reply(message=Message("assistant"), model=model, reported_cost_usd=cost_usd)
        usage = Usage(whole, output, read, written, reasoning_tokens=reasoning)
        if cost := prices.cost_of(upstream, model, reply, usage, span.at_us):
            span.cost_nusd, span.input_nusd, span.output_nusd = (
                cost.total_nusd,
                cost.input_nusd,
                cost.output_nusd,
            )
            span.cache_read_nusd, span.cache_write_nusd = cost.cache_read_nusd, cost.cache_write_nusd


def name_in(attributes: Attributes, *keys: str) -> str:
    for key in keys:
        if (value := attributes.get(key)) and isinstance(value, str):
            return value[:MAX_NAME_CHARS]
    return ""


def _number(attributes: Attributes, keys: tuple[str, ...]) -> float | None:
    for key in keys:
        if key in attributes:
            try:
                if 0 <= (number := float(attributes[key])) <= _MOST:
                    return number
            except (TypeError, ValueError, OverflowError):
                continue
    return None


def _price_entry(
    prices: PriceBook, provider: str, models: tuple[str, str], at_us: int
) -> tuple[Upstream, str]:
    """The user's own price first. An SDK names its maker whatever server it calls, so any list may do."""
    vendor = provider.lower().partition(".")[0]
    best = None
    for upstream in (Upstream(url="", provider=_PRICE_LISTS.get(vendor, vendor)), Upstream(url="")):
        for model in models:
            if price := prices.find(upstream, model, at_us):
                if price.source == "override":
                    return upstream, model
                best = best or (upstream, model)
        if best:
            return best
    return Upstream(url=""), models[0]
