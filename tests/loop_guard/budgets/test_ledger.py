from datetime import datetime

import pytest

from loop_guard.budgets.ledger import Ledger, period
from loop_guard.config.schema import Policy


def us(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1_000_000


@pytest.mark.parametrize(
    ("key", "zone", "at", "start", "end"),
    [
        ("daily", "Asia/Tokyo", "2027-01-02T14:59:59Z", "2027-01-01T15:00Z", "2027-01-02T15:00Z"),
        ("daily", "America/New_York", "2027-03-14T12:00Z", "2027-03-14T05:00Z", "2027-03-15T04:00Z"),
        ("daily", "America/New_York", "2027-11-07T06:30Z", "2027-11-07T04:00Z", "2027-11-08T05:00Z"),
        ("daily", "America/Santiago", "2026-09-06T12:00Z", "2026-09-06T04:00Z", "2026-09-07T03:00Z"),
        ("hourly", "America/New_York", "2027-11-07T06:30Z", "2027-11-07T06:00Z", "2027-11-07T07:00Z"),
        ("hourly", "Asia/Kathmandu", "2027-01-02T12:00Z", "2027-01-02T11:15Z", "2027-01-02T12:15Z"),
        ("monthly", "Europe/Berlin", "2027-03-31T21:00Z", "2027-02-28T23:00Z", "2027-03-31T22:00Z"),
    ],
)
def test_periods_follow_the_local_clock(key, zone, at, start, end):
    assert period(f"{key}_budget_usd", zone, us(at)) == (us(start), us(end))


def test_a_new_budget_or_zone_counts_what_was_spent_before_it():
    ledger = Ledger(
        [
            ("a", us("2027-01-01T16:00Z"), 5),
            ("a", us("2027-01-02T01:00Z"), 7),
            ("b", us("2027-01-02T01:00Z"), 9),
        ]
    )
    now = us("2027-01-02T12:00Z")
    spent = [
        ledger.meters("a", Policy(daily_budget_usd=1, timezone=z), now)[0].spent_nusd
        for z in ("UTC", "Asia/Tokyo")
    ]
    assert spent == [7, 12]
