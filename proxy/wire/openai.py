"""What OpenAI's APIs, and the vendors that copy them, have in common: errors and usage."""

from typing import Any

from loop_guard.calls import Request, Usage
from proxy.wire.format import Format
from proxy.wire.framing import write_event
from proxy.wire.jsontext import dump
from proxy.wire.values import Json, count, count_pair, mapping, nonzero

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_TICKS_PER_USD = 10**10
_MAX_COST_USD = 1_000_000

_MEDIA = ("audio", "image", "video")
_INPUT_UNITS = [(f"{kind}_tokens", f"input_{kind}_tokens") for kind in _MEDIA]
_OUTPUT_UNITS = [(f"{kind}_tokens", f"output_{kind}_tokens") for kind in _MEDIA]
_CACHED_UNITS = [(f"{kind}_tokens", f"cache_{kind}_read_tokens") for kind in _MEDIA]
_TOP_UNITS = [("citation_tokens", "output_citation_tokens")]  # Perplexity


def error_object(status: int, code: str, message: str) -> Json:
    kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"message": message, "type": kind, "param": None, "code": code}


class OpenAIFormat(Format):
    def error_body(self, status: int, code: str, message: str) -> bytes:
        return dump({"error": error_object(status, code, message)})

    def error_event(self, status: int, code: str, message: str) -> bytes:
        return write_event(self.error_body(status, code, message))

    def heartbeat(self, request: Request, first: bool, reply_id: str = "") -> bytes:
        return b"\n"


def read_usage(usage: Json, input_word: str, output_word: str) -> Usage | None:
    """The words are the keys of the two counts: Chat and Responses differ in nothing else."""
    totals = count_pair(usage.get(input_word), usage.get(output_word))
    if totals is None:
        return None
    input_tokens, output_tokens = totals
    inputs, outputs = (
        mapping(usage.get(input_word + "_details")),
        mapping(usage.get(output_word + "_details")),
    )
    cache_read = count(
        inputs.get("cached_tokens")
        or usage.get("prompt_cache_hit_tokens")  # DeepSeek
        or usage.get("num_cached_tokens")  # Mistral
        or usage.get("cached_tokens")  # Moonshot, Together
        or usage.get("cache_read_input_tokens")  # Gateways to Claude
    )
    cache_write = count(inputs.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"))
    reasoning = count(outputs.get("reasoning_tokens") or usage.get("reasoning_tokens"))
    if cache_read + cache_write > input_tokens:  # This vendor counts input as Anthropic does.
        input_tokens += cache_read + cache_write
    # Perplexity bills citations and reasoning apart, and leaves them out of every other count.
    if "citation_tokens" in usage:
        output_tokens += count(usage["citation_tokens"]) + reasoning
    # Gemini and xAI bill thinking that they leave out of the output count. It shows in the total.
    unlisted = count(usage.get("total_tokens")) - input_tokens - output_tokens
    if unlisted > 0 and input_tokens:
        output_tokens += unlisted
        reasoning = reasoning or unlisted
    long_write = cache_write and count(
        mapping(inputs.get("cache_write_tokens_details")).get("ttl_12h_tokens")
    )
    return Usage(
        input_tokens,
        output_tokens,
        cache_read,
        cache_write,
        min(long_write, cache_write),
        min(reasoning, output_tokens),
        _extras(usage, inputs, outputs),
    )


def read_tool_uses(usage: Json) -> dict[str, int] | None:
    """OpenRouter's and Perplexity's searches, and xAI's tools."""
    stated = usage.get("server_tool_use_details") or usage.get("server_tool_use")
    searches = mapping(stated).get("web_search_requests") if stated else usage.get("num_search_queries")
    others = usage.get("num_server_side_tools_used") or usage.get("num_sources_used")
    return nonzero(web_searches=count(searches), other_tools=count(others)) if searches or others else None


def _extras(usage: Json, inputs: Json, outputs: Json) -> dict[str, int] | None:
    extras = {}
    for source, units in (
        (usage, _TOP_UNITS),
        (inputs, _INPUT_UNITS),
        (outputs, _OUTPUT_UNITS),
        (inputs.get("cached_tokens_details"), _CACHED_UNITS),
    ):
        if source and type(source) is dict:
            for key, unit in units:
                if source.get(key) and (amount := count(source[key])):
                    extras[unit] = amount
    return extras or None


def _amount(value: Any, ceiling: int) -> float | None:
    return float(value) if type(value) in (int, float) and 0 <= value <= ceiling else None


def reported_cost_usd(usage: Json) -> float | None:
    if "cost_in_usd_ticks" in usage:  # xAI
        ticks = _amount(usage["cost_in_usd_ticks"], _MAX_COST_USD * _TICKS_PER_USD)
        return None if ticks is None else ticks / _TICKS_PER_USD
    if (stated := usage.get("cost")) is None:
        return None
    cost = _amount(stated.get("total_cost") if type(stated) is dict else stated, _MAX_COST_USD)  # Perplexity
    if cost is None or not usage.get("is_byok"):
        return cost
    # With the user's own key, OpenRouter's cost is only its fee; the provider bills the rest.
    upstream = _amount(mapping(usage.get("cost_details")).get("upstream_inference_cost"), _MAX_COST_USD)
    return None if upstream is None else cost + upstream
