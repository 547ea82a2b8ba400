import random
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from loop_guard.calls import Usage
from loop_guard.config.schema import Upstream
from loop_guard.prices import PriceBook
from loop_guard.prices.listed import price_of
from loop_guard.prices.unlisted import long_write_factor

MOMENTS = [datetime(2025, 6, 1, 20, tzinfo=UTC), datetime(2027, 1, 2, 2, tzinfo=UTC)]
TOOLS = ("web_searches", "storage_searches")


def random_usage(dice, price, listed, with_extras):
    """Of the kinds of token that the list prices itself. `test_bills.py` has those that we add."""
    fresh, read, written, hour = (dice.randrange(dice.choice([10, 5000, 200_000])) for _ in range(4))
    output = dice.randrange(10_000)
    hour = hour if listed.cache_write_1h_mtok or not long_write_factor(price.name) else 0
    units = [unit for unit in price.other_units if getattr(listed, unit.replace("_tokens", "_mtok"), None)]
    extras = {unit: fresh // 4 for unit in units if unit.startswith("input") and "tokens" in unit}
    extras |= {unit: output // 4 for unit in units if unit.startswith("output")}
    total = fresh + read + written + hour
    return Usage(total, output, read, written + hour, hour, output // 4, extras if with_extras else None)


def their_usage(usage, price, uses):
    return genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cache_write_1h_tokens=usage.cache_write_1h_tokens,
        output_reasoning_tokens=usage.reasoning_tokens,
        **dict.fromkeys(price.other_units, 0) | (usage.extras or {}) | uses,
    )


@pytest.mark.parametrize("provider", providers, ids=lambda provider: provider.id)
def test_every_model_agrees_with_the_library_and_stays_under_its_hold(provider):
    dice = random.Random(provider.id)
    for model in provider.models:
        variants = [variant.when for variant in model.price_variants or ()]
        named = [when for when in variants if when.keys() <= {"service_tier", "speed", "processing"}]
        for when in [{}, *named]:
            for at, with_extras in zip(MOMENTS, dice.sample([False, True], 2), strict=True):
                # A tier's rates can begin later than the model's.
                context = when if vars(model.get_prices(at, when)) != vars(model.get_prices(at)) else {}
                context = when if when == {"service_tier": "default"} else context
                price = price_of((provider, model), at, "".join(context.values()))
                if price is None:
                    assert model.get_prices(at).input_mtok is None
                    continue
                listed = model.get_prices(at)
                usage = random_usage(dice, price, listed, with_extras)
                uses = {unit: dice.randrange(4) for unit in TOOLS if getattr(listed, f"{unit}_kcount")}
                theirs = model.calc_price(
                    their_usage(usage, price, uses),
                    provider,
                    genai_request_timestamp=at,
                    price_context=context,
                )
                ours = price.cost(usage)
                # Each of the four parts is rounded to a nano-dollar.
                assert abs(ours.total_nusd + price.fees_for(uses)[0] - theirs.total_price * 10**9) <= 2, (
                    model.id
                )
                assert abs(ours.output_nusd - theirs.output_price * 10**9) <= 1, model.id
                held, per_output = price.worst_case(usage.input_tokens, "1h", media=True)
                assert ours.input_nusd + ours.cache_read_nusd + ours.cache_write_nusd <= held + 2, model.id
                assert ours.output_nusd <= per_output * usage.output_tokens + 1, model.id


@pytest.mark.parametrize(
    ("provider", "model", "tier"),
    [
        ("openai", "gpt-5-2025-08-07", "flex"),
        ("openai", "GPT-4o-20240806", "priority"),
        ("azure", "gpt-5", "default"),
        ("google", "claude-sonnet-4-5@20250929", ""),
        ("openrouter", "anthropic/claude-sonnet-4.5", ""),
        ("xai", "grok-4", ""),
    ],
)
def test_a_name_leads_to_the_same_price_as_in_the_library(provider, model, tier):
    at = MOMENTS[1]
    price = PriceBook({}).find(Upstream(url="", provider=provider), model, int(at.timestamp() * 1e6), tier)
    theirs = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=1000, output_tokens=1000),
        model,
        provider_id=provider,
        genai_request_timestamp=at,
        price_context={"service_tier": tier},
    )
    assert price.cost(Usage(1000, 1000)).total_nusd == theirs.total_price * 10**9


def test_counts_that_contradict_each_other_still_get_a_price():
    price = PriceBook({}).find(Upstream(url=""), "gemini-2.5-flash", 0)
    found = price.cost(Usage(10, 10, extras={"input_audio_tokens": 99}))
    assert (found.total_nusd, found.estimated) == (price.cost(Usage(10, 10)).total_nusd, True)
