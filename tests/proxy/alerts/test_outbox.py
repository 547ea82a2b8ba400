from loop_guard.budgets.ledger import TOTAL, Meter
from loop_guard.records import Event
from proxy.alerts.alert import Alert, of_budget
from proxy.alerts.outbox import MAX_QUEUED, Outbox


def test_a_flood_of_stops_is_bounded_and_pushes_out_no_approval(caplog):
    outbox = Outbox()
    for at_us, kind in enumerate(["run.stopped", "approval.waiting", *["run.stopped"] * (MAX_QUEUED + 3)]):
        outbox.add("ops", Alert(type=kind, at_us=at_us, message=""))
    queue = outbox.queues["ops"]
    assert (len(queue), [alert.at_us for alert in queue[:3]]) == (MAX_QUEUED, [0, 1, 7])
    for _ in range(MAX_QUEUED):
        outbox.remove_first("ops")
    assert outbox == Outbox() and "5 were dropped" in caplog.text


def test_a_budget_is_told_again_in_its_next_period():
    outbox = Outbox()
    for now_us in (1, 2, 11, 12):
        start_us = now_us // 10 * 10
        outbox.forget_old(now_us)
        for condition in of_budget(
            Meter("p", "daily_budget_usd", 100, 80, 0, start_us, start_us + 10), [], now_us
        ):
            outbox.add_once("ops", condition)
    assert ([alert.at_us for alert in outbox.queues["ops"]], len(outbox.told)) == ([1, 11], 1)


def test_a_stop_uses_up_only_the_budget_that_could_not_pay():
    stops = [Event("run", "p", 5, "stop", "daily_budget_usd", needed_nusd=50)]

    def told(project, key, limit_nusd, starts_us=0):
        meter = Meter(project, key, limit_nusd, 60, 0, starts_us, starts_us + 10)
        return [condition.alert.type for condition in of_budget(meter, stops, 6)]

    assert told("p", "daily_budget_usd", 100) == told(TOTAL, "daily_budget_usd", 100) == ["budget.used_up"]
    assert told(TOTAL, "daily_budget_usd", 1000) == told("other", "daily_budget_usd", 100) == []
    assert told("p", "hourly_budget_usd", 100) == told("p", "daily_budget_usd", 100, starts_us=6) == []


def test_a_damaged_file_is_reported_and_stops_nothing(tmp_path, caplog):
    (tmp_path / "alerts.json").write_text('{"queues": 3')
    assert Outbox.load(tmp_path / "alerts.json") == Outbox() and "cannot be read" in caplog.text
