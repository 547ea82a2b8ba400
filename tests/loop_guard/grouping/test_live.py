from loop_guard.grouping import live
from tests.support.replies import Turn
from tests.support.scripted import Scripted, result, user


def test_an_idle_run_leaves_nothing_behind_and_a_busy_one_stays():
    s, history = Scripted(), [user("go")]
    for n in range(40):
        _, reply = s.step(history, Turn(calls=[("ask", {"input": f"{n} " + "a long task " * 9})]))
        history += [reply, result(reply, str(n))]
    runs = s.engine.live
    assert len(runs.tips) < 3 * live.TIPS
    failed, busy = s.place([user("other")]), s.place([user("busy")])
    s.admit(failed)
    s.fail(failed)
    runs.drop_idle(s.now_us + live.IDLE_US + 1)
    assert (list(runs.by_id), runs.tips, runs.retries) == ([busy.run.trace_id], {}, {})


def test_a_run_of_many_conversations_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(live, "MAX_AGENTS", 8)
    s = Scripted()
    for n in range(50):
        arrival, _ = s.step([user(f"Question {n}")], Turn("Answer."), run_id="batch")
    assert len(arrival.run.agents) <= 8
    assert (arrival.run.steps, arrival.agent.number) == (50, 49)
