from collector.otlp import stretches as module
from collector.otlp.stretches import QUIET_US, Stretches, first_span_id
from collector.summary import ABANDONED_AFTER_US
from loop_guard import records as r
from tests.support.stored import T0, span

OPENING = [r.RunOpened("a", "p", T0), r.AgentStarted("a", "p", T0)]


def after(*records, stored=()):
    stretches = Stretches(lambda trace_ids: stored)
    return stretches, [call for call, _ in stretches.add(records, T0)]


def test_a_run_that_is_over_ends_after_a_short_quiet_and_one_that_is_not_when_it_is_abandoned():
    stop, working = r.Event("a", "p", T0 + 1, "stop", "max_steps"), span(continues=True)
    for records, quiet_us in (
        ([span()], QUIET_US),
        ([working, stop], QUIET_US),
        ([working], ABANDONED_AFTER_US),
    ):
        stretches, _ = after(*OPENING, *records)
        assert stretches.close(T0 + quiet_us - 1) == []
        assert [it.span_id for it in stretches.close(T0 + quiet_us)] == [first_span_id("a")]
        assert len(stretches) == 0


def test_a_run_that_comes_back_gets_a_new_span_with_its_own_totals():
    stretches, _ = after(span(step=9, cost_nusd=5), stored=OPENING)
    [stretch] = stretches.close(T0 + QUIET_US)
    assert stretch.span_id != first_span_id("a") and (stretch.row.steps, stretch.row.cost_nusd) == (1, 5)


def test_nothing_comes_of_an_imported_or_unknown_run():
    imported = r.RunOpened("a", "p", T0, grouped_by="import")
    for stretches, calls in (after(imported, span()), after(span(), stored=[imported]), after(span())):
        assert (len(stretches), calls) == (0, [])


def test_open_stretches_and_their_events_are_bounded(monkeypatch):
    monkeypatch.setattr(module, "MAX_OPEN", 2)
    notes = [r.Event("a", "p", T0, step=step) for step in range(200)]
    stretches, _ = after(*(r.RunOpened(name, "p", T0) for name in "abc"), *notes)
    [oldest] = stretches.close(T0)
    assert [event.step for event in oldest.events] == list(range(72, 200))
