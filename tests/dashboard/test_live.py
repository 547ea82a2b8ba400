from types import SimpleNamespace

from collector.queries.reading import moment
from dashboard.live import budget

HOUR_US = 3_600_000_000


def after_six_hours(spent_usd):
    money = {"limit_nusd": 10 * 10**9, "spent_nusd": spent_usd * 10**9, "held_nusd": 10**9}
    meter = SimpleNamespace(project="p", key="daily_budget_usd", starts_us=0, resets_us=24 * HOUR_US, **money)
    return budget(meter, 6 * HOUR_US)


def test_a_budget_runs_out_at_its_mean_rate_unless_it_resets_first():
    assert (after_six_hours(5).runs_out_at, after_six_hours(5).left_usd) == (moment(12 * HOUR_US), 4)
    assert after_six_hours(2).runs_out_at is None
    assert after_six_hours(0).runs_out_at is None
    assert (after_six_hours(11).runs_out_at, after_six_hours(11).left_usd) == (moment(6 * HOUR_US), 0)
