from prometheus_client.parser import text_string_to_metric_families

from loop_guard.records import RunOpened
from proxy import metrics
from proxy.metrics import Counts, exposition
from tests.support.agent import Agent
from tests.support.otlp import chat, report
from tests.support.replies import Turn
from tests.support.server import MODEL
from tests.support.stored import T0, span


def samples(text):
    """By name and then the labels' values, in the order of their names."""
    return {
        (sample.name.removeprefix("loop_guard_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }


async def test_a_scrape_tells_calls_cost_stops_and_budget_and_needs_the_token(proxy, provider):
    proxy.set_policy("[projects.ops]\nmax_steps = 2\ndaily_budget_usd = 1")
    provider.play(Turn(calls=[("read", {})]))
    await Agent(proxy, project="ops").loop()
    await report(proxy, chat(1))
    expected = {
        ("calls_total", MODEL, "ok", "ops"): 2,
        ("input_tokens_total", MODEL, "ops"): 200,
        ("output_tokens_total", MODEL, "ops"): 40,
        ("cost_usd_total", MODEL, "ops"): 0.0012,
        ("runs_total", "ops"): 1,
        ("tool_calls_total", "ok", "ops"): 2,
        ("stops_total", "ops", "max_steps"): 1,
        ("budget_left_usd", "daily_budget_usd", "ops"): 0.9988,
        ("call_duration_seconds_count",): 2,
        ("admission_seconds_count",): 3,
        ("calls_in_flight",): 0,
        ("store_records_lost_total",): 0,
        ("otlp_received_spans_total", "stored"): 1,
    }
    got = samples((await proxy.api("/metrics")).body)
    assert {key: got.get(key) for key in expected} == expected
    assert (await proxy.api("/metrics", headers={"authorization": ""})).status == 401


def test_names_without_end_make_a_bounded_number_of_series_and_lose_no_count():
    counts = Counts(["known"])
    counts.add([span(project=f"p{n % 500}", model=f'm"\n{n}', input_tokens=1) for n in range(5000)])
    counts.add([span(project="known", model="late", input_tokens=1)])
    got = samples(exposition(counts.families([]), []))
    tokens = {key[1:]: value for key, value in got.items() if key[0] == "input_tokens_total"}
    assert sum(tokens.values()) == 5001 and len(tokens) <= metrics.MAX_PAIRS + metrics.MAX_PROJECTS + 2
    assert tokens['m"\n0', "p0"] == tokens[metrics.OTHER, "known"] == 1


def test_an_imported_run_is_not_counted():
    counts = Counts([])
    counts.add([RunOpened("a", "p", T0, grouped_by="import"), span("a"), span("b", cost_nusd=None)])
    got = samples(exposition(counts.families([]), []))
    assert [got[name, "", "p"] for name in ("cost_usd_total", "unpriced_calls_total")] == [0, 1]
