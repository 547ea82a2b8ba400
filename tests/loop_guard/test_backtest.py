from dataclasses import dataclass

import pytest

from loop_guard.backtest import PastRun, backtest
from loop_guard.config.parse import parse
from loop_guard.config.schema import Upstream
from loop_guard.prices import PriceBook
from loop_guard.records import AgentStarted, AskedCall, Event, ModelSpan, RunOpened, ToolSpan
from tests.support.stored import T0

SECOND_US, CENT = 10**6, 10**7
HOUR_US = 3600 * SECOND_US
PRICES = "[prices.m]\ninput = 10\noutput = 0\n"
"""A call of 1,000 tokens costs a cent."""


@dataclass
class Past:
    name: str = "a"
    at_us: int = T0
    upstream: str = "up"
    project: str = "p"

    def __post_init__(self):
        self.steps = 0
        self.records = [RunOpened(*self.head()), AgentStarted(*self.head())]

    def head(self):
        return self.name, self.project, self.at_us

    def call(self, times=1, after_us=SECOND_US, **fields):
        usual = {"model": "m", "input_tokens": 1000, "cost_nusd": CENT, "input_nusd": CENT}
        for _ in range(times):
            self.steps, self.at_us = self.steps + 1, self.at_us + after_us
            self.add(ModelSpan, step=self.steps, upstream=self.upstream, **usual | fields)
        return self

    def add(self, kind, /, **fields):
        self.records.append(kind(*self.head(), **fields))
        return self


def tried(policy, *pasts, spent=()):
    config = parse(f"[defaults]\n{policy}\n{PRICES}", "test")
    book = PriceBook(config.prices)
    runs = [PastRun(past.records[0], past.records, finished_well=True) for past in pasts]

    def find_price(upstream, model, at_us):
        return book.find(Upstream(url=""), model, at_us) if model == "m" else None

    return backtest(runs, config, "p", find_price, spent)


def stops(*arguments, **options):
    return sorted((stop.trace_id, stop.step, stop.rule) for stop in tried(*arguments, **options).stops)


def test_a_stop_saves_the_calls_after_it():
    report = tried("max_steps = 3", Past("a").call(10), Past("b").call(3), Past("c").call(5, cost_nusd=None))
    assert [(s.trace_id, s.step, s.steps, s.saved_nusd, s.saved_tokens) for s in report.stops] == [
        ("a", 3, 10, 7 * CENT, 7000),
        ("c", 3, 5, None, 2000),
    ]
    assert (report.runs_tried, report.cost_nusd, report.unpriced_calls) == (3, 13 * CENT, 5)


def test_runs_share_a_periods_budget_in_order_of_time():
    slow = Past("slow").call(4, after_us=10 * SECOND_US)
    quick = Past("quick", T0 + 11 * SECOND_US).call(3)
    next_hour = Past("next", T0 + HOUR_US).call(5)
    assert stops("hourly_budget_usd = 0.05", slow, quick, next_hour) == [("slow", 2, "hourly_budget_usd")]


def test_what_a_stop_saved_is_left_for_other_runs():
    assert stops(
        "max_steps = 2\ndaily_budget_usd = 0.04", Past("a").call(9), Past("b", T0 + HOUR_US).call(2)
    ) == [("a", 2, "max_steps")]


def test_earlier_spend_counts_and_a_transcript_belongs_to_no_period():
    pasts = Past("live").call(5), Past("transcript", upstream="").call(50)
    found = stops("daily_budget_usd = 0.10", *pasts, spent=[("p", T0, 8 * CENT)])
    assert found == [("live", 2, "daily_budget_usd")]


@pytest.mark.parametrize(
    ("others", "step"), [("", 1), ("max_steps = 2", 3), ('max_steps = 2\nmode = "observe"', 1)]
)
def test_other_projects_spend_the_total_as_their_own_policies_allow(others, step):
    pasts = Past("theirs", project="q").call(4), Past("ours", T0 + HOUR_US).call(9)
    report = tried(f"[total]\ndaily_budget_usd = 0.05\n[projects.q]\n{others}", *pasts)
    assert [(stop.trace_id, stop.step, stop.by_total) for stop in report.stops] == [("ours", step, True)]
    assert (report.runs_tried, report.cost_nusd) == (1, 9 * CENT)


def test_what_the_total_refused_one_day_is_left_for_the_month():
    pasts = Past("theirs", project="q").call(20), Past("ours", T0 + 24 * HOUR_US).call(3)
    report = tried("[total]\ndaily_budget_usd = 0.05\nmonthly_budget_usd = 0.10", *pasts)
    assert (report.stops, report.other_stops) == ([], 1)


def test_a_budget_stops_a_model_with_no_price():
    [stop] = tried("run_budget_usd = 100", Past().call(2, model="unknown")).stops
    assert (stop.step, stop.unpriced) == (0, True)


def test_the_model_that_was_asked_for_is_judged():
    assert stops('allowed_models = ["m"]', Past().call(2, model="m-2026-01-01", asked_model="m")) == []


def test_a_refused_errand_does_not_stop_the_run():
    past = Past().call().add(AgentStarted, agent=1, kind="side").call(agent=1, model="small").call()
    assert stops('allowed_models = ["m"]', past) == []


@pytest.mark.parametrize(("limit", "expected"), [(3, [("a", 3, "max_steps")]), (4, [])])
def test_a_run_that_was_stopped_is_judged_at_its_refused_call(limit, expected):
    assert stops(f"max_steps = {limit}", Past().call(3).add(Event, kind="stop", rule="max_steps")) == expected


def test_a_persons_old_grants_do_not_carry_over():
    past = Past().call(3).add(Event, kind="resume", granted_steps=100).call(5)
    assert stops("max_steps = 5", past) == [("a", 5, "max_steps")]


def test_a_cut_saves_in_each_prompt_that_holds_the_result():
    first, result, summary = (letter * 16 for letter in (b"u", b"t", b"c"))
    past = Past().call(prompt_added=first)
    past.add(ToolSpan, step=1, name="logs", sent_chars=2000, result_tokens=500, result_key=result)
    past.call(prompt_keep=1, prompt_added=result).call(2, prompt_keep=2).call(prompt_added=summary).call()
    report = tried("max_tool_result_chars = 400", past)
    assert (report.cut_results, report.cut_tokens, report.cut_nusd) == (1, 3 * 400, 3 * CENT * 4 // 10)
    assert stops("run_budget_usd = 0.05", past) != []
    assert stops("run_budget_usd = 0.05\nmax_tool_result_chars = 400", past) == []


def test_approvals_are_counted():
    past = Past().call(2, calls=(AskedCall("s", "refund"),)).call()
    report = tried('tools.refund.action = "approve"', past)
    assert (report.approvals, report.stops) == (2, [])
