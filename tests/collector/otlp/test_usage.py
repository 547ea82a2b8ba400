import pytest

from collector.otlp.usage import add_usage, operation_of
from loop_guard.config.schema import PriceOverride
from loop_guard.prices import PriceBook
from loop_guard.records import ReportedSpan
from tests.support.stored import T0

PRICES = PriceBook({"m": PriceOverride(input=3, output=15, cache_read=0.3, cache_write=3.75)})


def used(attributes):
    span = ReportedSpan("a", "p", T0)
    add_usage(span, attributes, PRICES)
    return span


@pytest.mark.parametrize(
    ("prefix", "names", "input_tokens"),
    [
        (
            "gen_ai.usage.",
            "input_tokens output_tokens cache_read.input_tokens cache_write.input_tokens",
            1000,
        ),
        (
            "gen_ai.usage.",
            "input_tokens output_tokens cache_read.input_tokens cache_creation.input_tokens",
            1000,
        ),
        (
            "gen_ai.usage.",
            "prompt_tokens completion_tokens cache_read_input_tokens cache_creation_input_tokens",
            100,
        ),
        (
            "llm.token_count.",
            "prompt completion prompt_details.cache_read prompt_details.cache_write",
            "1000",
        ),
    ],
)
def test_each_convention_gives_the_same_tokens_and_cost(prefix, names, input_tokens):
    attributes = dict(
        zip((prefix + name for name in names.split()), (input_tokens, 50, 700, 200), strict=True)
    )
    attributes["llm.model_name" if prefix.startswith("llm") else "gen_ai.request.model"] = "m"
    span = used(attributes)
    assert operation_of(attributes) == "model"
    assert (span.input_tokens, span.output_tokens) == (1000, 50)
    assert span.cost_nusd == 100 * 3000 + 50 * 15_000 + 700 * 300 + 200 * 3750


@pytest.mark.parametrize(
    ("provider", "model"),
    [("openai", "gpt-4o"), ("gcp.gemini", "gemini-2.5-pro"), ("openai", "claude-sonnet-4-5"), ("", "gpt-4o")],
)
def test_a_listed_model_is_priced_whatever_the_provider_is_called(provider, model):
    attributes = {
        "gen_ai.system": provider,
        "gen_ai.response.model": model,
        "gen_ai.usage.input_tokens": 1000,
    }
    assert used(attributes).cost_nusd > 1_000_000


def test_the_users_price_for_the_model_asked_beats_the_list():
    models = {"gen_ai.request.model": "m", "gen_ai.response.model": "gpt-4o"}
    span = used(models | {"gen_ai.usage.input_tokens": 10})
    assert (span.model, span.cost_nusd) == ("gpt-4o", 30_000)


def test_an_unknown_cost_is_none_and_a_reported_one_is_taken():
    tokens = {"gen_ai.request.model": "unlisted", "gen_ai.usage.input_tokens": 10}
    assert used(tokens).cost_nusd is used({"gen_ai.request.model": "m"}).cost_nusd is None
    assert used(tokens | {"gen_ai.usage.cost": 0.25}).cost_nusd == 250_000_000


@pytest.mark.parametrize("count", [-5, float("nan"), 10**400, "many", [1], None], ids=lambda it: str(it)[:5])
def test_a_count_that_is_none_reads_as_absent(count):
    span = used({"gen_ai.usage.input_tokens": count, "gen_ai.usage.output_tokens": 3})
    assert (span.input_tokens, span.output_tokens) == (0, 3)


def test_the_sum_on_an_agents_span_is_no_call():
    total = {"gen_ai.usage.input_tokens": 500}
    assert operation_of(total | {"gen_ai.operation.name": "invoke_agent"}) == "agent"
    assert operation_of(total | {"gen_ai.agent.name": "planner"}) == "other"
