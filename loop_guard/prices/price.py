"""One model's rates at one moment and service tier, and the arithmetic on them."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from loop_guard.calls import CacheWrite, Usage
from loop_guard.records import CostSource

RATE_PER_USD_MTOK = 10**9
"""A rate is a whole number of millionths of a nano-dollar per token."""
_PER_NUSD = 10**6
_HALF = _PER_NUSD // 2


class Cost(Struct, gc=False):
    total_nusd: int
    """The four parts, and provider-side tools and fees."""
    input_nusd: int
    cache_read_nusd: int
    cache_write_nusd: int
    output_nusd: int
    source: CostSource
    estimated: bool = False
    """A rate, or a count of what a tool did, is a guess."""


class Fee(Struct, frozen=True, gc=False):
    """For one use of a provider's tool."""

    nusd: int
    exact: bool = True


class Band(Struct, frozen=True, gc=False):
    """The rates for every token of a call whose input is above `above_tokens`."""

    above_tokens: int
    input: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    output: int
    reasoning: int
    dearest_input: int
    """Over text, audio, images and video, as is `dearest_output`."""
    dearest_output: int


def band(above_tokens: int, usd_per_mtok: Mapping[str, Decimal | float | None]) -> Band:
    """Keys are genai-prices' units, less `_mtok`. A kind of token with no rate has that of the wider kind."""
    rates = {unit: round(usd * RATE_PER_USD_MTOK) for unit, usd in usd_per_mtok.items() if usd is not None}
    plain_input, output = rates.get("input", 0), rates.get("output", 0)
    write = rates.get("cache_write", plain_input)
    return Band(
        above_tokens,
        input=plain_input,
        cache_read=rates.get("cache_read", plain_input),
        cache_write=rates.get("cache_write_5m", write),
        cache_write_1h=rates.get("cache_write_1h", write),
        output=output,
        reasoning=rates.get("output_reasoning", output),
        dearest_input=max((rate for unit, rate in rates.items() if unit.startswith("input")), default=0),
        dearest_output=max((rate for unit, rate in rates.items() if unit.startswith("output")), default=0),
    )


def _reached(bands: Sequence[Band], input_tokens: int) -> Band:
    found = bands[0]
    for candidate in bands:
        if input_tokens > candidate.above_tokens:
            found = candidate
    return found


class Price(Struct, frozen=True, kw_only=True):
    source: CostSource
    name: str
    """The list's provider and model, or the override's name or glob."""
    bands: tuple[Band, ...]
    """Lowest first."""
    other_bands: tuple[tuple[Band, ...], ...] = ()
    """Those of other service tiers and models that may serve the call."""
    request_nusd: int = 0
    writes_unasked: bool = False
    context_window: int | None = None
    other_units: Mapping[str, str] = {}
    """Rates that are in no band, in words, by their key in `Usage.extras`."""
    with_extras: Callable[[Usage, Cost], Cost] | None = None
    fees: Mapping[str, Fee] = {}
    """By their key in `Reply.tool_uses`."""
    guessed: Literal["", "cache reads", "all"] = ""
    """Which rates stand in for those of a service tier that we do not know."""
    of_another: Callable[[str, str, bool], "Price | None"] = lambda model, tier, regional: None
    """At the same upstream and moment: by model, service tier and whether the call is regional."""

    def fees_for(self, uses: Mapping[str, int]) -> tuple[int, bool]:
        """And whether that is exact."""
        fees = [(self.fees.get(unit) or Fee(0, exact=False), times) for unit, times in uses.items()]
        return sum(fee.nusd * times for fee, times in fees), all(fee.exact for fee, _ in fees)

    def cost(self, usage: Usage) -> Cost:
        rates = _reached(self.bands, usage.input_tokens)
        # Providers' counts can contradict each other. No part may come out below zero.
        read, hour = usage.cache_read_tokens, usage.cache_write_1h_tokens
        written = usage.cache_write_tokens if usage.cache_write_tokens > hour else hour
        fresh = usage.input_tokens - read - written
        output = usage.output_tokens * rates.output
        if rates.reasoning != rates.output:
            output += min(usage.reasoning_tokens, usage.output_tokens) * (rates.reasoning - rates.output)
        input_nusd = (fresh * rates.input + _HALF) // _PER_NUSD if fresh > 0 else 0
        read_nusd = (read * rates.cache_read + _HALF) // _PER_NUSD
        write_nusd = ((written - hour) * rates.cache_write + hour * rates.cache_write_1h + _HALF) // _PER_NUSD
        output_nusd = (output + _HALF) // _PER_NUSD
        total_nusd = input_nusd + read_nusd + write_nusd + output_nusd
        if self.request_nusd and (usage.input_tokens or usage.output_tokens):  # A rejected call pays none.
            total_nusd += self.request_nusd
        cost = Cost(total_nusd, input_nusd, read_nusd, write_nusd, output_nusd, self.source)
        if usage.extras and self.with_extras and not self.other_units.keys().isdisjoint(usage.extras):
            return self.with_extras(usage, cost)
        return cost

    def worst_case(
        self, input_tokens: int, cache_write: CacheWrite, media: bool = False
    ) -> tuple[int, float]:
        """The most that this input can cost, and the most nano-dollars that an output token can.
        `media` says that the input holds more than text, which some models bill at a higher rate."""
        per_input = per_output = 0
        for bands in (self.bands, *self.other_bands):
            rates = _reached(bands, input_tokens)
            per_input = max(
                per_input,
                rates.dearest_input if media else rates.input,
                rates.cache_read,
                rates.cache_write if cache_write or self.writes_unasked else 0,
                rates.cache_write_1h if cache_write == "1h" else 0,
            )
            per_output = max(per_output, rates.dearest_output)
        return -(-input_tokens * per_input // _PER_NUSD) + self.request_nusd, per_output / _PER_NUSD
