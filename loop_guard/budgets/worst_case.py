"""The most that a call can cost, as far as its request tells: other models, and the provider's tools."""

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from loop_guard.arrival import Arrival
from loop_guard.calls import Hosted, Request
from loop_guard.prices import Price
from loop_guard.prices.tools import image_cost

MOST_USES_HELD = 10
"""Of one tool. A request's cap can be far above any real use, and must not get it refused."""
ADVICE_TOKENS = 4000
"""Held for an advisor that has no output limit."""
_MOST_REMEMBERED = 256


class Unpriced(Struct):
    model: str


class WorstCases:
    def __init__(self) -> None:
        self._hosted: dict[tuple[str, str, int], Hosted] = {}

    def of(self, arrival: Arrival, price: Price, input_tokens: int) -> tuple[int, int, float] | Unpriced:
        """Nano-dollars for the input, for the provider's tools, and for each token of output limit."""
        request = arrival.request
        sent = input_tokens, request.cache_write, arrival.media
        nusd, token_nusd = price.worst_case(*sent)
        for model, tier in request.fallbacks:  # Every attempt can be billed in full.
            if (other := price.of_another(model or request.model, tier, request.regional)) is None:
                return Unpriced(model)
            more, per_token = other.worst_case(*sent)
            nusd, token_nusd = nusd + more, token_nusd + per_token
        if price.source == "free" or not (hosted := self._offered(request)).is_billed:
            return nusd, 0, token_nusd
        tools_nusd = 0
        for advisor in hosted.advisors:
            if (other := price.of_another(advisor.model, "", request.regional)) is None:
                return Unpriced(advisor.model)
            more, per_token = other.worst_case(input_tokens, advisor.cache_write, arrival.media)
            more += round(per_token * (advisor.output_limit or ADVICE_TOKENS))
            tools_nusd += more * min(advisor.uses, MOST_USES_HELD)
        if hosted.image:
            tools_nusd += image_cost(price, hosted.image_model, hosted.image)[0]
        uses = {
            unit: min(max(most, request.most_tool_uses), MOST_USES_HELD)
            if unit.endswith("searches")
            else most
            for unit, most in hosted.uses.items()
        }
        return nusd, tools_nusd + price.fees_for(uses)[0], token_nusd

    def _offered(self, request: Request) -> Hosted:
        """An agent sends the same long list of tools on every step."""
        key = request.reader.name, request.model, xxh3_64_intdigest(request.tools)
        if (hosted := self._hosted.get(key)) is None:
            if len(self._hosted) >= _MOST_REMEMBERED:
                self._hosted.clear()
            hosted = self._hosted[key] = request.reader.read_hosted(request)
        return hosted
