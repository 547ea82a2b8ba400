"""The price list: genai-prices' data, bundled or downloaded. Importing this takes a third of a second."""

import re
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import genai_prices
import msgspec
from genai_prices import data, data_units, types
from genai_prices.data_snapshot import find_provider_by_id
from genai_prices.units import UnitRegistry

from loop_guard.calls import Usage
from loop_guard.money import NUSD_PER_USD
from loop_guard.prices import unlisted
from loop_guard.prices.price import Cost, Fee, Price, band

Listing = tuple[types.Provider, types.ModelInfo]
Rate = Decimal | types.TieredPrices

_UNITS = {unit.price_key: unit for unit in UnitRegistry(data_units.unit_data).units.values()}
_IN_BANDS = frozenset(
    f"{unit}_mtok"
    for unit in (
        *("input", "output", "output_reasoning"),
        *("cache_read", "cache_write", "cache_write_5m", "cache_write_1h"),
    )
)
_PER_REQUEST = "requests_kcount"


class Download(msgspec.Struct):
    """`prices.json` in the data folder."""

    at: datetime
    library_version: str
    """An upgrade of genai-prices brings a list of its own, and ends the use of this one."""
    providers: list[dict[str, Any]]


class PriceList:
    def __init__(self, providers: list[types.Provider], origin: str, problem: str | None = None) -> None:
        self.providers = providers
        self.origin = origin
        self.problem = problem
        """Why a download is not in use."""
        self.listings = lru_cache(maxsize=1024)(self._listings)

    def has_provider(self, provider_id: str) -> bool:
        return find_provider_by_id(self.providers, provider_id) is not None

    def find(self, provider_id: str, model: str, at: datetime, tier: str, factor: Decimal) -> Price | None:
        listings = self.listings(provider_id, model)
        prices = (price for it in listings if (price := price_of(it, at, tier, factor)))
        return max(prices, key=lambda price: price.bands[0].input + price.bands[0].output, default=None)

    def _listings(self, provider_id: str, model: str) -> list[Listing]:
        """A provider's entry. With no provider, that of the model's maker, or else of all who sell it."""
        # Gemini says models/NAME, Vertex a longer path, and gateways VENDOR/NAME.
        names = list(dict.fromkeys((model, model.rpartition("/")[2])))
        if provider_id:
            provider = find_provider_by_id(self.providers, provider_id)
            return list(self._search([provider] if provider else [], names))[:1]
        for name in names:
            makers = [p for p in self.providers if p.model_match and p.model_match.is_match(name.lower())]
            if found := list(self._search(makers, [name])):
                return found[:1]
        # That one seller gives a model away says nothing of what an unknown upstream charges.
        sold = self._search(self.providers, [model])
        return [it for it in sold if isinstance(it[1].prices, list) or any(vars(it[1].prices).values())]

    def _search(self, providers: list[types.Provider], names: list[str]) -> Iterator[Listing]:
        for name in names:
            for provider in providers:
                if model := provider.find_model(name, all_providers=self.providers):
                    yield provider, model


def load(price_file: Path | None) -> PriceList:
    bundled = f"genai-prices {genai_prices.__version__}"
    if price_file is None or not price_file.exists():
        return PriceList(data.providers, bundled)
    try:
        download = msgspec.json.decode(price_file.read_bytes(), type=Download)
        if download.library_version != genai_prices.__version__:
            raise ValueError("it was downloaded before genai-prices was upgraded")
        return PriceList(_providers(download.providers), f"genai-prices, downloaded {download.at:%Y-%m-%d}")
    except (OSError, ValueError) as error:
        problem = f"{price_file} is not in use: {error}. Run `loop-guard prices update`, or delete it."
        return PriceList(data.providers, bundled, problem)


def checked_download(body: bytes, at: datetime) -> tuple[bytes, int]:
    """The content of `prices.json` for a published list, and its number of models. Raises ValueError."""
    published = msgspec.json.decode(body)
    raw = published.get("providers") if isinstance(published, dict) else published
    # We read usage ourselves, and newer extractors may name units that this library does not know.
    raw = [entry | {"extractors": None} for entry in msgspec.convert(raw, list[dict[str, Any]])]
    providers = _providers(raw)
    models = sum(len(provider.models) for provider in providers)
    if models < sum(len(provider.models) for provider in data.providers) / 2:
        raise ValueError(f"it has only {models} models, under half of those in the bundled list")
    return msgspec.json.encode(Download(at, genai_prices.__version__, raw)), models


def _providers(raw: list[dict[str, Any]]) -> list[types.Provider]:
    try:
        # The library's public way to read a list also fetches it, with a client of its own.
        providers = types._providers_from_raw(raw)
        for provider in providers:
            for clause in (
                provider.model_match,
                provider.provider_match,
                *(m.match for m in provider.models),
            ):
                if clause:
                    clause.is_match("")  # Compiles its patterns.
            for model in provider.models:
                _check_rates(model)
    except (ValueError, AssertionError, StopIteration, re.error) as error:
        raise ValueError(
            f"it is no price list that this version reads ({str(error).splitlines()[0]})"
        ) from None
    return providers


def _check_rates(model: types.ModelInfo) -> None:
    dated = [it.prices for it in model.prices] if isinstance(model.prices, list) else [model.prices]
    if not dated:
        raise ValueError(f"{model.id!r} has no prices")
    for prices in (*dated, *(variant.prices for variant in model.price_variants or ())):
        for rate in _rates(prices).values():
            amounts = [rate] if isinstance(rate, Decimal) else [rate.base, *(t.price for t in rate.tiers)]
            if not all(amount.is_finite() and amount >= 0 for amount in amounts):
                raise ValueError(f"{model.id!r} has a price below zero")


def _rates(prices: types.ModelPrice) -> dict[str, Rate]:
    return {key: rate for key, rate in vars(prices).items() if rate is not None}


def _at(rate: Rate, input_tokens: int) -> Decimal:
    return types.calc_unit_price(rate, 1, input_tokens, 1)


def _times(rate: Rate, factor: Decimal) -> Rate:
    if isinstance(rate, Decimal):
        return rate * factor
    return types.TieredPrices(rate.base * factor, [types.Tier(t.start, t.price * factor) for t in rate.tiers])


def _tokens_times(rates: dict[str, Rate], factor: Decimal) -> dict[str, Rate]:
    return {key: _times(rate, factor) if key.endswith("_mtok") else rate for key, rate in rates.items()}


def _at_tier(
    listing: Listing, at: datetime, tier: str
) -> tuple[dict[str, Rate], Literal["", "cache reads", "all"]]:
    """The rates, and which of them are a guess."""
    provider, model = listing
    standard = _rates(model.get_prices(at))
    if tier in unlisted.STANDARD_TIERS:
        return standard, ""
    # A reseller's service tiers need not be the maker's, whose entry it borrows.
    own = any(model is candidate for candidate in provider.models)
    renamed = ("fast",) if tier == "priority" and model.id.startswith("gpt") else ()
    for name in (tier, *renamed):
        rates = _rates(model.get_prices(at, dict.fromkeys(("service_tier", "speed", "processing"), name)))
        if rates != standard:
            return rates, "" if own else "all"
    if provider.id == "google" and model.id.startswith("gemini") and tier in unlisted.GEMINI_TIERS:
        rates = _tokens_times(standard, unlisted.GEMINI_TIERS[tier])
        if tier == "flex":  # Its discount reaches the cache reads of some models only.
            return rates | {key: rate for key, rate in standard.items() if "read" in key}, "cache reads"
        return rates, ""
    return standard, "all"


def price_of(listing: Listing, at: datetime, tier: str, factor: Decimal = Decimal(1)) -> Price | None:
    """`factor` is on every token."""
    provider, model = listing
    listed, guessed = _at_tier(listing, at, tier)
    rates = unlisted.audio_rates(model.id) | {key: rate for key, rate in listed.items() if key in _UNITS}
    if {"input_mtok", "cache_write_mtok"} <= rates.keys() and (long := unlisted.long_write_factor(model.id)):
        rates.setdefault("cache_write_1h_mtok", _times(rates["input_mtok"], long))
    rates = _tokens_times(rates, factor)
    own = any(model is candidate for candidate in provider.models)
    fees = unlisted.fees(provider.id if own else "", model.id)
    for unit in (_UNITS[key] for key in list(rates) if _UNITS[key].dimensions.get("family") == "tool_calls"):
        fees[unit.usage_key] = Fee(round(_at(rates.pop(unit.price_key), 0) * NUSD_PER_USD / unit.per), own)
    per_token = {key.removesuffix("_mtok"): rate for key, rate in rates.items() if key.endswith("_mtok")}
    if listed and not per_token and _PER_REQUEST not in rates:
        return None  # Billed by the second, the page or the character, which token counts do not tell.
    starts = {t.start for r in per_token.values() if isinstance(r, types.TieredPrices) for t in r.tiers}
    return Price(
        source="list",
        name=f"{provider.id}/{model.id}",
        bands=tuple(
            band(start, {unit: _at(rate, start + 1) for unit, rate in per_token.items()})
            for start in sorted({0, *starts})
        ),
        request_nusd=round(_at(rates.get(_PER_REQUEST, Decimal()), 0) * NUSD_PER_USD / 1000),
        context_window=model.context_window,
        other_units={
            _UNITS[key].usage_key: f"${_at(rate, 0).normalize():f} per {_UNITS[key].per:,}"
            for key, rate in rates.items()
            if key not in _IN_BANDS and key != _PER_REQUEST
        },
        with_extras=partial(_with_extras, rates),
        fees=fees,
        guessed=guessed,
    )


def _with_extras(rates: dict[str, Rate], usage: Usage, plain: Cost) -> Cost:
    """Audio, images and video, by the library's own calculation."""
    priced = [_UNITS[key] for key in rates if key != _PER_REQUEST]
    extras = {unit.usage_key: (usage.extras or {}).get(unit.usage_key, 0) for unit in priced}
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "output_reasoning_tokens": usage.reasoning_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "cache_write_5m_tokens": max(0, usage.cache_write_tokens - usage.cache_write_1h_tokens),
        "cache_write_1h_tokens": usage.cache_write_1h_tokens,
    }
    try:
        usd = types.ModelPrice(**rates).calc_price(types.Usage(**extras | counts))
    except ValueError:
        # The counts contradict each other, so every token goes at the plain rates.
        return msgspec.structs.replace(plain, estimated=True)
    all_input, output = round(usd["input_price"] * NUSD_PER_USD), round(usd["output_price"] * NUSD_PER_USD)
    fees = round((usd["total_price"] - usd["input_price"] - usd["output_price"]) * NUSD_PER_USD)
    read = min(plain.cache_read_nusd, all_input)
    written = min(plain.cache_write_nusd, all_input - read)
    return Cost(all_input + output + fees, all_input - read - written, read, written, output, plain.source)
