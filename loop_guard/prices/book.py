"""Which price applies to a call."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import asdict, astuple, replace

from loop_guard.calls import Hosted, Reply, Request, Usage
from loop_guard.config.errors import quoted, show_path
from loop_guard.config.schema import PriceOverride, Rates, TieredRates, Upstream, specific_first
from loop_guard.money import to_nusd
from loop_guard.prices import unlisted
from loop_guard.prices.price import Band, Cost, Price, band
from loop_guard.prices.tools import ToolBill

if TYPE_CHECKING:
    from loop_guard.prices.listed import PriceList

PRICE_FILE = "prices.json"
"""In the data folder."""

_FREE = Price(source="free", name="free", bands=(band(0, {}),))
_MINUTE_US = 60_000_000
_LONGEST_NAME = 256
_LARGEST_REPORTED_USD = 1_000_000
_MOST_STAND_INS = 256
_PREMIUM_TIERS = ("priority", "fast", "ultrafast")


class PriceBook:
    def __init__(self, overrides: Mapping[str, PriceOverride], price_file: Path | None = None) -> None:
        self._price_file = price_file
        self._list: PriceList | None = None
        self._list_stamp = 0
        self._unasked_tiers: set[tuple[str, str]] = set()
        """Upstream URL and premium tier, where an account's own setting has been seen to choose it."""
        self._regional_unasked: set[str] = set()
        """Upstream URLs where an account's own setting has been seen to choose a region."""
        self._tools = ToolBill()
        self._stand_ins: set[tuple[str, str, str]] = set()
        """Upstream URL, a model asked for, and one of another price that has answered in its place."""
        self.set_overrides(overrides)

    def set_overrides(self, overrides: Mapping[str, PriceOverride]) -> None:
        self._overrides = sorted(overrides.items(), key=lambda entry: specific_first(entry[0]))
        self._forget()

    def warm(self) -> "PriceList":
        """Loads the list, which is slow, so call it in a thread. Later calls cost one `stat`, and load it
        again if `prices update` has run since."""
        from loop_guard.prices import listed

        try:
            stamp = self._price_file.stat().st_mtime_ns if self._price_file else 0
        except OSError:
            stamp = 0
        if self._list is None or stamp != self._list_stamp:
            self._list, self._list_stamp = listed.load(self._price_file), stamp
            self._forget()
        return self._list

    def find(
        self, upstream: Upstream, model: str, at_us: int, service_tier: str = "", regional: bool = False
    ) -> Price | None:
        # Listed prices change only on whole minutes.
        return self._cached(
            upstream, model[:_LONGEST_NAME], service_tier[:_LONGEST_NAME], regional, at_us // _MINUTE_US
        )

    def cost_of(
        self,
        upstream: Upstream,
        request_model: str,
        reply: Reply,
        usage: Usage,
        at_us: int,
        request: Request | None = None,
    ) -> Cost | None:
        """`usage` is the reply's, or an estimate. None means that the cost is unknown."""
        tier, regional = (request.service_tier, request.regional) if request else ("", False)
        if reply.service_tier not in ("", "auto", tier):
            if tier in ("", "auto"):
                self._note_unasked(upstream, reply.service_tier)
            tier = reply.service_tier
        if reply.regional and not regional:
            regional = True
            self._note_regional(upstream)
        price = self.find(upstream, reply.model or request_model, at_us, tier, regional)
        if reply.model != request_model and (price is None or price.source != "override"):
            asked = self.find(upstream, request_model, at_us, tier, regional)
            if price is None or (asked is not None and asked.source == "override"):
                price = asked
            elif asked is not None and asked.bands != price.bands:
                self._note_stand_in(upstream, request_model, reply.model)
        cost = None
        if price:
            cost = _cost_of_parts(price, reply, usage, tier, regional) if reply.parts else price.cost(usage)
        if price and cost and price.source != "free":
            self._add_the_rest(cost, price, reply, request, at_us)
        reported = reply.reported_cost_usd
        if reported is not None and 0 <= reported <= _LARGEST_REPORTED_USD:
            return _scaled(cost, usage, to_nusd(reported))
        return cost

    def _add_the_rest(
        self, cost: Cost, price: Price, reply: Reply, request: Request | None, at_us: int
    ) -> None:
        """The provider's tools, and the mark of an estimate."""
        if reply.tool_uses or reply.containers or reply.image_passes:
            offered = request.reader.read_hosted(request) if request else Hosted()
            if not price.fees:  # The name of a deployment does not tell whose model it is.
                price = replace(price, fees=unlisted.fees("", reply.model))
            nusd, exact = self._tools.of_reply(price, reply, offered, at_us)
            cost.total_nusd += nusd
            cost.estimated |= not exact
        guessed = price.guessed == "all" or (price.guessed and cost.cache_read_nusd)
        if cost.total_nusd and (guessed or reply.cost_unsure or (request and request.discounted)):
            cost.estimated = True

    def _note_regional(self, upstream: Upstream) -> None:
        if upstream.url not in self._regional_unasked:
            self._regional_unasked.add(upstream.url)
            self._forget()

    def _note_unasked(self, upstream: Upstream, tier: str) -> None:
        seen = upstream.url, _tier_name(tier)
        if seen[1] in _PREMIUM_TIERS and seen not in self._unasked_tiers:
            self._unasked_tiers.add(seen)
            self._forget()

    def _note_stand_in(self, upstream: Upstream, asked: str, answered: str) -> None:
        seen = upstream.url, asked[:_LONGEST_NAME], answered[:_LONGEST_NAME]
        if seen not in self._stand_ins and len(self._stand_ins) < _MOST_STAND_INS:
            self._stand_ins.add(seen)
            self._forget()

    def _forget(self) -> None:
        self._cached = lru_cache(maxsize=2048)(self._resolve)

    def _resolve(
        self, upstream: Upstream, model: str, given_tier: str, regional: bool, minute: int
    ) -> Price | None:
        tier, at = _tier_name(given_tier), datetime.fromtimestamp(minute * 60, UTC)
        price = self._at_tier(upstream, model, tier, regional, at)
        if price is None:
            return None
        # Any call can be served at the standard tier, and one that names none at the account's choice.
        possible = {"", "priority"} if tier == "auto" else {""}
        if tier in ("", "auto"):
            possible.update(t for t in _PREMIUM_TIERS if (upstream.url, t) in self._unasked_tiers)
        # A copy, since `cost_of` may add to the set in another thread.
        models = {model, *(it[2] for it in tuple(self._stand_ins) if it[:2] == (upstream.url, model))}
        may_be_regional = regional or upstream.url in self._regional_unasked
        others = (
            self._at_tier(upstream, name, other, may_be_regional, at)
            for name in models
            for other in {tier, *possible}
        )
        return replace(
            price,
            other_bands=tuple({other.bands for other in others if other} - {price.bands}),
            # Claude writes to the cache only where a request marks it. Others decide for themselves.
            writes_unasked="claude" not in f"{model} {price.name}".lower(),
            of_another=lambda model, tier, regional: self.find(
                upstream, model, minute * _MINUTE_US, tier, regional
            ),
        )

    def _at_tier(
        self, upstream: Upstream, model: str, tier: str, regional: bool, at: datetime
    ) -> Price | None:
        factor = unlisted.regional_factor(upstream.url, model, regional)
        for pattern, override in self._overrides:
            if pattern.lower() == model.lower() or fnmatchcase(model.lower(), pattern.lower()):
                tiers = {_tier_name(name): rates for name, rates in override.service_tiers.items()}
                return Price(
                    source="override",
                    name=pattern,
                    bands=_bands(tiers.get(tier, override), factor),
                    fees=unlisted.fees("", model),
                    guessed="" if tier in tiers or tier in unlisted.STANDARD_TIERS else "all",
                )
        if upstream.free:
            return _FREE
        return (self._list or self.warm()).find(upstream.provider, model, at, tier, factor) if model else None


def _cost_of_parts(own: Price, reply: Reply, usage: Usage, tier: str, regional: bool) -> Cost | None:
    # What is in no pass: estimated output after a stream broke off.
    rest = Usage(0, max(0, usage.output_tokens - sum(part.output_tokens for _, part in reply.parts)))
    amounts, estimated = [], False
    for model, part in (*reply.parts, ("", rest)):
        price = own if model in ("", reply.model) else own.of_another(model, tier, regional)
        if price is None:
            return None
        # The reply tells the tier of its own model only.
        estimated |= price is not own and tier not in unlisted.STANDARD_TIERS
        amounts.append(astuple(price.cost(part))[:5])
    total, fresh, read, written, output = map(sum, zip(*amounts, strict=True))
    return Cost(total, fresh, read, written, output, own.source, estimated)


def _tier_name(given: str) -> str:
    """Vertex says ON_DEMAND_FLEX where others say flex."""
    return (
        given.lower().removeprefix("on_demand_").removeprefix("service_tier_").removeprefix("traffic_type_")
    )


def _bands(rates: TieredRates, factor: Decimal) -> tuple[Band, ...]:
    levels: list[tuple[int, Rates]] = [(0, rates), *((tier.above_input_tokens, tier) for tier in rates.tiers)]
    return tuple(
        band(
            above,
            {
                unit: usd * float(factor)
                for unit, usd in asdict(level).items()
                if unit in Rates.__struct_fields__ and usd is not None
            },
        )
        for above, level in sorted(levels, key=lambda entry: entry[0])
    )


def _scaled(listed: Cost | None, usage: Usage, total_nusd: int) -> Cost:
    """A reported total, shared out as the list would have it, or with no price by the count of tokens."""
    if listed and listed.total_nusd:
        whole, *weights = astuple(listed)[:5]
    else:
        cached = [usage.cache_read_tokens, usage.cache_write_tokens]
        weights = [max(0, usage.input_tokens - sum(cached)), *cached, usage.output_tokens]
        whole = sum(weights) or 1
    parts = [total_nusd * weight // whole for weight in weights]
    parts[weights.index(max(weights))] += total_nusd * sum(weights) // whole - sum(parts)
    fresh, read, written, output = parts
    return Cost(total_nusd, fresh, read, written, output, "reported")


def unpriced_hint(upstream_name: str, model: str) -> str:
    """Lines for the policy file that give a model a price."""
    return (
        f"[prices.{quoted(model[:_LONGEST_NAME])}]\n"
        "input = 3    # your rates, in USD per million tokens\n"
        "output = 15\n"
        f"# Or, if it costs nothing, put free = true under [{show_path(('upstreams', upstream_name))}]"
    )
