import re
from types import SimpleNamespace

import pytest

from collector.clock import now_us
from tests.support.scenes import Scene

HOUR_US = 3_600_000_000


def daily_meter(project, limit_usd, began_hours_ago=23):
    return SimpleNamespace(
        project=project,
        key="daily_budget_usd",
        limit_nusd=limit_usd * 10**9,
        spent_nusd=9 * 10**9,
        held_nusd=0,
        starts_us=now_us() - int(began_hours_ago * HOUR_US),
        resets_us=now_us() + HOUR_US,
    )


@pytest.mark.parametrize(
    ("project", "limit_usd", "began_hours_ago", "refusing"),
    [
        ("p", 10, 23, True),
        ("", 10, 23, True),
        ("other", 10, 23, False),
        ("p", 11, 23, False),
        ("p", 10, 0, False),
    ],
)
def test_a_budget_that_refuses_calls_gets_no_forecast(
    client, store, control, project, limit_usd, began_hours_ago, refusing
):
    scene = Scene(store)
    scene.step("read")
    scene.event("stop", "daily_budget_usd", needed_nusd=2 * 10**9)
    control.meters = [daily_meter(project, limit_usd, began_hours_ago)]
    page = client.get("/").text
    assert ("Too little is left for a call that needs $2.00" in page) == refusing
    assert ("On course" in page or "At this rate" in page) != refusing
    assert client.get("/api/budgets").json()["budgets"][0]["refused_usd"] == (2 if refusing else None)


@pytest.mark.parametrize(("project", "observed"), [("p", True), ("", False)])
def test_an_observed_budget_is_not_shown_as_a_ceiling(client, store, control, policy_file, project, observed):
    Scene(store).step("read")
    policy_file.set("[defaults]", {"mode": "observe"})
    control.meters = [daily_meter(project, 5)]
    assert ("Only observed" in client.get("/").text) == observed


@pytest.mark.parametrize(
    ("key", "field"), [("max_steps", "granted_steps"), ("run_budget_usd", "granted_usd")]
)
def test_a_resume_demands_no_grant_once_the_limit_is_raised(client, store, policy_file, key, field):
    scene = Scene(store)
    scene.step("read")
    scene.event("stop", key, needed_nusd=10**9)
    for limit, required in ((1, True), (2, False)):
        policy_file.set("p", {key: limit})
        tag = re.search(f'<input name="{field}"[^>]*>', client.get(f"/runs/{scene.trace_id}").text)[0]
        assert ("required" in tag) == required
