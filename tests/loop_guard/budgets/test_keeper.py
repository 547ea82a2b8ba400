import random
from collections import Counter

import pytest

from loop_guard.budgets.ledger import TOTAL, period
from loop_guard.money import to_nusd
from loop_guard.records import CallStarted, Event, ModelSpan
from loop_guard.settle import Ending
from tests.support.offline import NOON_US
from tests.support.replies import Turn
from tests.support.scripted import Scripted, user
from tests.support.server import MODEL

HOUR_US = 3600 * 1_000_000
POLICY = """
[total]
daily_budget_usd = 2.5
[defaults]
run_budget_usd = 0.7
hourly_budget_usd = 1
daily_budget_usd = 1.6
monthly_budget_usd = 4
timezone = "Asia/Tokyo"
"""
CEILINGS = {
    "run": 0.7,
    "hourly_budget_usd": 1,
    "daily_budget_usd": 1.6,
    "monthly_budget_usd": 4,
    "total": 2.5,
}


def crash(s):
    """As the store does at the next start."""
    ended = {span.span_id for span in s.of(ModelSpan)}
    s.records += [
        ModelSpan(
            c.trace_id, c.project, c.at_us, c.span_id, c.agent, outcome="crashed", cost_nusd=c.cost_nusd
        )
        for c in s.of(CallStarted)
        if c.span_id not in ended
    ]
    s.restart()


def spend_by_budget(s):
    totals = Counter()
    for span in s.of(ModelSpan):
        totals["run", span.trace_id, 0] += span.cost_nusd
        totals["total", TOTAL, period("daily_budget_usd", "UTC", span.at_us)[0]] += span.cost_nusd
        for key in ("hourly_budget_usd", "daily_budget_usd", "monthly_budget_usd"):
            totals[key, span.project, period(key, "Asia/Tokyo", span.at_us)[0]] += span.cost_nusd
    return totals


@pytest.mark.parametrize("seed", range(25))
def test_no_interleaving_passes_a_ceiling_or_loses_count(seed):
    dice, s, flying, verdicts = random.Random(seed), Scripted(POLICY), [], Counter()
    for n in range(400):
        move = dice.choices(["call", "answer", "error", "hang up", "crash", "time"], [50, 35, 5, 5, 1, 4])[0]
        if move == "call":
            limit = dice.choice([None, 500, 8000, 128_000])
            body = {
                "model": MODEL,
                "max_tokens": limit,
                "messages": [user(f"{n} " + "word " * dice.randrange(3000))],
            }
            arrival = s.place(body, project=dice.choice("ab"), run_id=str(n // 60 + dice.randrange(3)))
            verdict = s.admit(arrival)
            verdicts[verdict and verdict.action] += 1
            flying += [] if verdict else [arrival]
        elif move == "crash":
            flying.clear()
            crash(s)
        elif move == "time":
            s.now_us += dice.choice([HOUR_US // 3, HOUR_US, 9 * HOUR_US])
        elif flying:
            arrival = flying.pop(dice.randrange(len(flying)))
            most = arrival.hold.output_limit or arrival.request.output_limit
            if move == "answer":
                output = min(most, dice.choice([10, 3000, 10**6]))
                s.answer(arrival, Turn("Done.", input_tokens=arrival.input_tokens, output_tokens=output))
            elif move == "error":
                s.fail(arrival)
            else:
                s.end(arrival, Ending(outcome="aborted", duration_ms=dice.randrange(900_000)))
    for arrival in flying:
        s.fail(arrival)

    totals = spend_by_budget(s)
    assert verdicts[None] > 5 < verdicts["stop"] + verdicts["wait"]
    assert not [where for where, nusd in totals.items() if nusd > to_nusd(CEILINGS[where[0]])]
    for meter in s.engine.budgets.ledger.all_meters(s.config, s.now_us):
        assert meter.held_nusd == 0
        assert (
            meter.spent_nusd
            == totals[meter.key if meter.project else "total", meter.project, meter.starts_us]
        )
    for run in s.engine.live.by_id.values():
        assert (run.spent_nusd, run.held_nusd, run.in_flight) == (totals["run", run.trace_id, 0], 0, 0)


def test_a_crash_does_not_charge_a_whole_context_window():
    s = Scripted("[defaults]\ndaily_budget_usd = 50")
    arrival = s.place([user("go")])
    s.admit(arrival)
    (started,) = s.of(CallStarted)
    assert arrival.hold.nusd > to_nusd(15)
    assert started.cost_nusd == pytest.approx(to_nusd(1.92), rel=0.001)


def test_a_day_in_tokyo_opens_at_its_midnight():
    s = Scripted('[defaults]\ndaily_budget_usd = 0.3\ntimezone = "Asia/Tokyo"')
    s.step([user("go")], Turn("Done.", output_tokens=19_900))
    s.now_us = NOON_US + 3 * HOUR_US - 1_000_000
    verdict = s.admit(s.place([user("more")]))
    assert (verdict.rule, "2027-01-02 15:00 UTC" in verdict.remedy) == ("daily_budget_usd", True)
    s.now_us += 1_000_000
    assert s.admit(s.place([user("more")])) is None


def test_the_hold_uses_the_long_context_tier():
    tier = "[prices.big]\ninput = 3\noutput = 15\n"
    tier += "tiers = [{above_input_tokens = 200000, input = 6, output = 22.5}]"
    s = Scripted(f"[defaults]\nrun_budget_usd = 50\n{tier}")
    arrival = s.place({"model": "big", "max_tokens": 1000, "messages": [user("go")]})
    arrival.input_tokens = 200_001
    s.admit(arrival)
    assert arrival.hold.nusd == to_nusd(1.222506)


def test_an_images_bytes_are_not_counted_as_text():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10_000_000}}
    assert Scripted().place([user([image])]).input_tokens < 20_000


def test_observing_limits_nothing_but_the_total_still_holds():
    s = Scripted('[total]\ndaily_budget_usd = 1\n[defaults]\nrun_budget_usd = 0.01\nmode = "observe"')
    body = {"model": MODEL, "max_tokens": 30_000, "messages": [user("go")]}
    for _ in range(2):
        arrival = s.place(body, run_id="r")
        assert (s.admit(arrival), arrival.hold.output_limit) == (None, None)
        s.answer(arrival, Turn("Done.", output_tokens=33_200))
    assert "[total]" in s.admit(s.place(body, run_id="r")).message
    assert [(e.kind, e.rule) for e in s.of(Event)] == [
        ("would_stop", "run_budget_usd"),
        ("stop", "daily_budget_usd"),
    ]
