from datetime import datetime

import pytest
from msgspec.structs import astuple

from loop_guard.calls import Message, Reply, Request, Usage
from loop_guard.config.parse import parse
from loop_guard.config.schema import Upstream
from loop_guard.money import to_nusd
from loop_guard.prices import PriceBook, unpriced_hint
from proxy.wire.anthropic import WIRE

PRICES = """
[prices.m]
input = 3
output = 15
cache_read = 0.3
cache_write = 3.75
cache_write_1h = 6
tiers = [{ above_input_tokens = 200_000, input = 6, output = 22.5 }]
service_tiers.flex = { input = 1.5, output = 7.5 }
service_tiers.priority = { input = 6, output = 30 }

[prices]
"m-*" = { input = 1, output = 1 }
"m-large-*" = { input = 2, output = 2 }
"my-claude" = { input = 3, output = 15, cache_write = 3.75, cache_write_1h = 6 }
"""
ANY = Upstream(url="http://localhost")
OPENAI = Upstream(url="http://localhost", provider="openai")
FREE = Upstream(url="http://localhost", free=True)


def us(moment):
    return int(datetime.fromisoformat(moment + "Z").timestamp()) * 10**6


NOW = us("2026-12-20T12:00")


@pytest.fixture
def book():
    return PriceBook(parse(PRICES, "test").prices)


def cost(book, usage, asked="m", upstream=ANY, requested_tier="", **reply):
    answer = Reply(message=Message("assistant"), usage=usage, **reply)
    request = Request(reader=WIRE, body=b"", model=asked, items=(), service_tier=requested_tier)
    return book.cost_of(upstream, asked, answer, usage, NOW, request)


@pytest.mark.parametrize(
    ("usage", "tier", "usd"),
    [
        (Usage(1000, cache_read_tokens=800), "", 0.00084),
        (Usage(1000, cache_write_tokens=1000, cache_write_1h_tokens=400), "", 0.00465),
        (Usage(100, 500, reasoning_tokens=490), "", 0.0078),
        (Usage(200_000, 1000), "", 0.615),
        (Usage(200_001, 1000), "", 1.222506),
        (Usage(100, 500, reasoning_tokens=490), "flex", 0.0039),
        (Usage(100, 500, reasoning_tokens=490), "ON_DEMAND_FLEX", 0.0039),
        (Usage(100, 500, reasoning_tokens=490), "priority", 0.0156),
        (Usage(100, 500), "default", 0.0078),
        (Usage(), "", 0),
        (Usage(10, cache_read_tokens=1000), "", 0.0003),
    ],
)
def test_costs(book, usage, tier, usd):
    found = cost(book, usage, service_tier=tier)
    assert found.total_nusd == sum(astuple(found)[1:5]) == to_nusd(usd)


def test_the_tier_that_served_a_call_wins_over_the_one_asked_for(book):
    assert cost(book, Usage(1000), requested_tier="priority", service_tier="default").total_nusd == 3_000_000
    assert cost(book, Usage(1000), requested_tier="priority").total_nusd == 6_000_000


def test_a_hold_uses_the_band_that_its_input_reaches(book):
    price = book.find(ANY, "m", NOW)
    assert price.worst_case(200_000, "") == (to_nusd(0.75), 15_000)
    assert price.worst_case(200_001, "") == (to_nusd(1.200006), 22_500)


def test_claude_is_held_for_cache_writes_only_when_asked(book):
    price = book.find(ANY, "my-claude", NOW)
    assert [price.worst_case(1, write)[0] for write in ("", "5m", "1h")] == [3000, 3750, 6000]


@pytest.mark.parametrize(("tier", "per_output"), [("", 15_000), ("flex", 15_000), ("auto", 30_000)])
def test_a_hold_covers_the_tiers_that_may_serve_the_call(book, tier, per_output):
    assert book.find(ANY, "m", NOW, tier).worst_case(1, "")[1] == per_output


def test_holds_rise_once_an_account_is_seen_to_default_to_priority(book):
    assert book.find(ANY, "m", NOW).worst_case(1, "")[1] == 15_000
    cost(book, Usage(1), service_tier="priority")
    assert book.find(ANY, "m", NOW).worst_case(1, "")[1] == 30_000
    assert cost(book, Usage(0, 1)).total_nusd == 15_000


def test_holds_rise_once_an_alias_is_seen_to_lead_to_a_dearer_model(book):
    assert book.find(OPENAI, "gpt-4o", NOW).worst_case(1, "") == (2500, 10_000)
    cost(book, Usage(1), "gpt-4o", OPENAI, model="gpt-4o-2024-05-13")
    assert book.find(OPENAI, "gpt-4o", NOW).worst_case(1, "") == (5000, 15_000)
    assert cost(book, Usage(1), "gpt-4o", OPENAI).total_nusd == 2500


def test_the_most_specific_override_wins(book):
    assert [book.find(ANY, model, NOW).name for model in ("M", "m-1", "m-large-1")] == [
        "m",
        "m-*",
        "m-large-*",
    ]


@pytest.mark.parametrize(
    ("upstream", "asked", "answered", "source", "nusd"),
    [
        (OPENAI, "m", "gpt-4o", "override", 3000),
        (OPENAI, "m", "m-1", "override", 1000),
        (OPENAI, "gpt-4o", "gpt-4o-mini", "list", 150),
        (OPENAI, "gpt-4o", "internal-name", "list", 2500),
        (OPENAI, "my-deployment", "gpt-4o", "list", 2500),
        (FREE, "gpt-4o", "", "free", 0),
        (FREE, "m", "", "override", 3000),
    ],
)
def test_which_price_applies(book, upstream, asked, answered, source, nusd):
    found = cost(book, Usage(1), asked, upstream, model=answered)
    assert (found.source, found.total_nusd) == (source, nusd)


@pytest.mark.parametrize("model", ["never-heard-of-it", "", "whisper-1"])
def test_unknown_is_not_zero(book, model):
    assert cost(book, Usage(10, 10), model) is None


@pytest.mark.parametrize("model", ["m", "never-heard-of-it"])
@pytest.mark.parametrize("usd", [0, 0.0123457])
def test_a_reported_cost_wins_and_its_parts_add_up(book, model, usd):
    found = cost(book, Usage(1000, 77, cache_read_tokens=333), model, reported_cost_usd=usd)
    assert found.source == "reported"
    assert found.total_nusd == sum(astuple(found)[1:5]) == to_nusd(usd)


@pytest.mark.parametrize("usd", [-1, float("nan"), float("inf")])
def test_a_reported_cost_that_makes_no_sense_is_passed_over(book, usd):
    assert cost(book, Usage(1), reported_cost_usd=usd).total_nusd == 3000


def test_each_pass_is_priced_by_its_own_model_and_length(book):
    parts = (("", Usage(150_000, 10)), ("", Usage(150_000, 10)), ("m-1", Usage(1000, 0)))
    assert cost(book, Usage(301_000, 20), parts=parts).total_nusd == to_nusd(0.9 + 0.0003 + 0.001)
    assert cost(book, Usage(1), parts=(("never-heard-of-it", Usage(1)),)) is None


def test_tool_fees_outside_the_passes_are_charged_once(book):
    reply = {"parts": (("", Usage()), ("", Usage())), "tool_uses": {"web_searches": 2}}
    assert cost(book, Usage(), "claude-sonnet-4-5", **reply).total_nusd == to_nusd(0.02)


@pytest.mark.parametrize(
    ("model", "change"), [("deepseek-reasoner", "2025-06-01T00:30"), ("claude-opus-4-6", "2026-03-13T00:00")]
)
def test_the_cache_follows_the_hour_and_the_date(book, model, change):
    before, after = (book.find(ANY, model, at_us).bands for at_us in (us(change) - 1, us(change)))
    assert before != after


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("gpt-4o", "openai/gpt-4o"),
        ("openai/gpt-4o", "openai/gpt-4o"),
        ("models/gemini-2.5-pro", "google/gemini-2.5-pro"),
        ("text-embedding-3-small", "/text-embedding-3-small"),
    ],
)
def test_with_no_provider_a_model_is_found_by_name(book, model, name):
    assert book.find(ANY, model, NOW).name.endswith(name)


def test_the_hint_gives_the_model_a_price(book):
    model = 'odd"name[1]\n'
    assert book.find(ANY, model, NOW) is None
    book.set_overrides(parse(unpriced_hint("local", model), "hint").prices)
    assert book.find(ANY, model, NOW).source == "override"
