from loop_guard.budgets.holds import FLOOR_TOKENS, Quote, plan
from loop_guard.budgets.ledger import Meter
from loop_guard.money import to_nusd


def quote(most, **more):
    return Quote(input_nusd=to_nusd(0.01), token_nusd=15_000, most_tokens=most, **more)


def budget(limit, spent=0, held=0):
    return Meter("p", "run_budget_usd", to_nusd(limit), to_nusd(spent), to_nusd(held))


def test_a_call_that_fits_is_left_alone():
    hold = plan(quote(128_000), [budget(2)])
    assert (hold.nusd, hold.output_limit) == (to_nusd(1.93), None)


def test_a_call_alone_gets_all_that_is_left():
    assert plan(quote(128_000), [budget(5), budget(1, spent=0.39)]).output_limit == 40_000


def test_among_others_it_gets_a_share_but_never_less_than_the_floor():
    assert plan(quote(128_000), [budget(5, held=1)]).output_limit == 66_000
    assert plan(quote(128_000), [budget(5, held=4.5)]).output_limit == FLOOR_TOKENS


def test_the_floor_leaves_room_for_thinking():
    assert plan(quote(64_000, thinking_tokens=10_000), [budget(5, held=4.5)]).output_limit == 26_000


def test_others_holds_make_it_wait_and_spend_stops_it():
    assert plan(quote(128_000), [budget(1, held=0.9)]).action == "wait"
    assert plan(quote(128_000), [budget(1, spent=0.99)]).action == "stop"


def test_a_stop_lasts_until_the_refused_call_would_fit():
    assert plan(quote(100), [budget(1, spent=0.9)], to_nusd(0.2)).action == "stop"
    assert plan(quote(100), [budget(2, spent=0.9)], to_nusd(0.2)).nusd
