from datetime import UTC
from zoneinfo import ZoneInfo

import pytest

from collector.clock import now_us
from collector.queries.overview import REMOVED, overview
from collector.queries.period import Period
from collector.queries.removed import COUNTS
from loop_guard.config.schema import Retention
from loop_guard.records import Finding, ReportedSpan
from tests.support.scenes import Scene, stuck_run


def test_figures_cover_the_period_and_the_project_alone(store):
    Scene(store, ago_s=3 * 86400).finish(fresh=10**6)
    Scene(store, project="other").finish(fresh=10**6)
    stuck = stuck_run(store)
    cached = Scene(store).finish(cached=10_000, duration_ms=9000.0, first_token_ms=300.0)
    for scene, nusd in ((stuck, 10**9), (cached, 2 * 10**9)):
        scene.add(Finding, rule="cache_miss", cost_nusd=nusd)
    view = overview(store, Period(project="P", range="24h"), "model", UTC)
    assert (view.model_calls, view.cost_usd, view.cache_hit_rate) == (10, 0.048, 0.5)
    assert (view.latency.p50_ms, view.latency.p99_ms, view.first_token.p50_ms) == (2000, 9000, 300)
    assert view.states == {"stopped": 1, "finished": 1}
    assert [run.trace_id for run in view.dearest_runs] == [stuck.trace_id, cached.trace_id]
    assert [(f.runs, f.cost_usd, f.trace_id) for f in view.findings] == [(2, 3.0, cached.trace_id)]


def test_the_series_add_up_to_the_spend_and_days_start_at_local_midnight(store):
    for number in range(8):
        Scene(store, project=f"p{number}", ago_s=number * 86400 + 60).finish(fresh=1000 * number)
    zone = ZoneInfo("Asia/Kolkata")
    view = overview(store, Period(range="30d"), "project", zone)
    assert [series.name for series in view.spend.series] == ["p7", "p6", "p5", "p4", "p3", "p2", None]
    assert sum(sum(series.usd) for series in view.spend.series) == pytest.approx(view.cost_usd)
    assert f"{view.spend.starts_at.astimezone(zone):%H:%M}" == "00:00"


def test_imported_spend_is_told_apart(store):
    Scene(store).finish()
    Scene(store, grouped_by="import").finish(fresh=500)
    view = overview(store, Period(), "project", UTC)
    assert (view.cost_usd, view.imported_usd) == (0.0075, 0.003)


def test_nothing_known_is_null(store):
    Scene(store).finish(cost_nusd=None, duration_ms=0.0)
    view = overview(store, Period(), "project", UTC)
    assert (view.cost_usd, view.unpriced_calls, view.latency, view.spend.series) == (None, 1, None, [])


def test_the_cache_hit_rate_leaves_out_guessed_tokens_but_not_guessed_costs(store):
    Scene(store).finish(fresh=9000, usage_estimated=True)
    Scene(store).finish(fresh=1000, cached=3000, usage_estimated=True)
    assert overview(store, Period(range="24h"), "model", UTC).cache_hit_rate == 0.75


@pytest.mark.parametrize("range", ["7d", "all"])
def test_pruning_changes_no_total_and_the_view_says_what_has_no_span(store, range):
    for days, opening in ((3, {}), (4, {"grouped_by": "import"}), (5, {"project": "other"}), (20, {})):
        scene = Scene(store, ago_s=days * 86400, **opening)
        scene.step("read", usage_estimated=True)
        scene.step("read", cost_nusd=None)
        scene.finish()
        scene.add(ReportedSpan, counted=True, model="model-b", input_tokens=7, cost_nusd=10**6)
    Scene(store).finish()

    def figures(project):
        view = overview(store, Period(project=project, range=range), "project", UTC)
        return view.cost_usd, view.spend.series, [getattr(view, name) for name in COUNTS]

    before = figures(""), figures("p")
    assert overview(store, Period(range=range), "model", UTC).removed_usd == 0
    store.prune(Retention(span_days=1), now_us())
    assert (figures(""), figures("p")) == before
    view, runs = overview(store, Period(range=range), "model", UTC), 3 if range == "7d" else 4
    assert (view.pruned_calls, view.removed_usd) == (3 * runs, pytest.approx(0.0055 * runs))
    assert {series.name: series.total_usd for series in view.spend.series}[REMOVED] == view.removed_usd


def test_the_money_of_a_run_that_is_gone_is_still_spent(store):
    Scene(store, ago_s=3 * 86400).finish()
    store.prune(Retention(run_days=1), now_us())
    view = overview(store, Period(), "project", UTC)
    assert (view.cost_usd, view.removed_usd, view.model_calls) == (0.0045, 0.0045, 0)
    assert view.spend.series[0].usd[0] == 0.0045
    assert overview(store, Period(range="24h"), "project", UTC).cost_usd is None


async def test_every_report_says_what_pruning_took_from_it(proxy):
    run = stuck_run(proxy.server.store).trace_id
    assert b"pruned or deleted" not in (await proxy.api("/?range=all")).body
    proxy.server.store.prune(Retention(span_days=1), 2**62)
    assert b"of calls that were pruned or deleted" in (await proxy.api("/?range=all")).body
    assert b"removed tool calls of 1 run" in (await proxy.api("/tools")).body
    assert (await proxy.api(f"/api/runs/{run}/costs")).json["pruned_spans"]
    assert "no longer listed" in (await proxy.command("show", run))[1]
