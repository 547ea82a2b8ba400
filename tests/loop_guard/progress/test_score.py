import json
import tracemalloc

import pytest

from loop_guard.progress import Progress, mark
from loop_guard.records import ToolSpan
from tests.support.loops import (
    ENVELOPES,
    HEALTHY,
    STUCK,
    cycle,
    edit,
    failing_tests,
    noise,
    rotated,
    shell,
    user,
)

REPEAT = STUCK["one call"][0]


class Agent:
    def __init__(self, strict=False, polls=False):
        self.progress, self.step, self.strict, self.polls = Progress(), 0, strict, polls

    def take(self, calls):
        self.step += 1
        spans = [
            ToolSpan(
                "trace",
                "project",
                0,
                step=self.step,
                siblings=len(calls),
                name=call.name,
                duration_ms=call.duration_ms,
                mark=mark(call.name, json.dumps(call.arguments), call.result, False)[0],
            )
            for call in calls
        ]
        return [self.progress.observe(span, self.polls) for span in spans]

    @property
    def stuck(self):
        return self.progress.stuck(self.strict)

    def stopped_after(self, script, steps):
        for n in range(steps):
            self.take(script(n))
            if self.stuck:
                return n + 1
        return None


@pytest.mark.parametrize("name", STUCK)
def test_a_loop_is_stopped(name):
    assert Agent().stopped_after(*STUCK[name])


@pytest.mark.parametrize("name", HEALTHY)
def test_work_goes_on(name):
    assert Agent().stopped_after(*HEALTHY[name]) is None


@pytest.mark.parametrize("envelope", ENVELOPES)
def test_an_envelope_changes_no_verdict(envelope):
    for name, (script, steps) in (STUCK | HEALTHY).items():

        def wrapped(n, script=script):
            return [call._replace(result=ENVELOPES[envelope](call.result)) for call in script(n)]

        steps = min(steps, 50)
        assert Agent().stopped_after(wrapped, steps) == Agent().stopped_after(script, steps), name


def test_a_tool_marked_as_polling_gets_more_room_but_not_endless_room():
    assert 30 < Agent(polls=True).stopped_after(REPEAT, 100) < 40


def test_a_result_names_the_first_step_that_had_it():
    agent = Agent()
    assert [agent.take(cycle(2)(n)) for n in range(5)] == [[0], [0], [1], [2], [1]]


def test_a_receipt_or_a_twin_in_the_same_step_is_no_repeat():
    agent = Agent()
    assert agent.take(REPEAT(0) * 2) + agent.take([edit(1)]) + agent.take([edit(2)]) == [0, 0, 0, 0]


def test_the_verdict_names_the_steps_and_the_tool_and_holds_no_content():
    agent = Agent()
    agent.stopped_after(HEALTHY["paging"][0], 3)
    agent.stopped_after(REPEAT, 9)
    assert agent.stuck.steps == (5, 6, 7, 8)
    assert agent.stuck.tool == "look_up"
    assert agent.stuck.reason == "`look_up` gave the same output 5 times from step 4"


def test_the_verdict_blames_the_test_and_not_the_edits():
    agent = Agent()
    agent.stopped_after(*STUCK["new edits, same failing test"])
    assert agent.stuck.reason == "`bash` gave the same error 7 times from step 2"
    assert agent.stuck.steps == (4, 6, 8, 10, 12, 14)


def test_a_stumble_long_ago_is_no_evidence():
    agent = Agent()
    agent.stopped_after(lambda n: [shell("ls", "a.py")], 2)
    agent.stopped_after(HEALTHY["paging"][0], 30)
    agent.stopped_after(REPEAT, 9)
    assert agent.stuck.steps == (34, 35, 36, 37)


def test_a_find_takes_back_the_misses_and_nothing_else():
    agent = Agent()
    agent.stopped_after(REPEAT, 4)
    agent.take([user(0, False)])
    agent.take([user(1, False)])
    agent.take([user(2)])
    assert agent.stopped_after(REPEAT, 9) == 2
    assert agent.stuck.steps == (2, 3, 4, 8, 9)


def test_a_find_after_more_misses_than_are_remembered_is_no_stop():
    agent = Agent()
    agent.stopped_after(lambda n: [user(-n, False)], 8)
    agent.take([user(n, n == 999) for n in range(1, 1000)])
    assert agent.stuck is None


def test_a_person_speaking_clears_everything():
    agent = Agent()
    agent.stopped_after(REPEAT, 9)
    agent.progress.reset()
    assert agent.stuck is None
    assert agent.stopped_after(REPEAT, 9) == 5


def test_an_agent_that_was_only_warned_recovers():
    agent = Agent()
    for n in range(40):
        agent.take(REPEAT(n))
    assert agent.stuck
    agent.take([edit(0)])
    assert agent.stuck is None


@pytest.mark.parametrize(
    ("name", "steps"),
    [("one call", 3), ("made-up ids", 3), ("endless polling", 3), ("cycle of 3", 3), ("timestamp", 3)],
)
def test_an_ignored_nudge_ends_in_a_stop(name, steps):
    agent, script = Agent(), STUCK[name][0]
    so_far = agent.stopped_after(*STUCK[name])
    agent.progress.forgive()
    assert agent.stuck is None
    assert agent.stopped_after(lambda n: script(so_far + n), 9) == steps


def test_a_heeded_nudge_leaves_room_to_work():
    agent = Agent()
    agent.stopped_after(REPEAT, 9)
    agent.progress.forgive()
    assert agent.stopped_after(*HEALTHY["test, edit, test"]) is None
    assert agent.stopped_after(HEALTHY["paging"][0], 30) is None
    assert agent.stopped_after(REPEAT, 3) is None


def test_strict_stops_equal_calls_whatever_they_return():
    agent = Agent(strict=True)
    assert agent.stuck is None
    assert agent.stopped_after(*HEALTHY["paging"]) == 2
    assert agent.stuck.reason == "step 2 repeated the `look_up` call of step 1"
    agent.progress.forgive()
    assert agent.stuck is None
    assert agent.stopped_after(*HEALTHY["paging"]) == 1


def test_strict_ignores_order_and_spares_cycles_and_marked_polls():
    assert Agent(strict=True).stopped_after(rotated, 9) == 2
    assert Agent(strict=True).stopped_after(cycle(2), 9) is None
    assert Agent(strict=True, polls=True).stopped_after(REPEAT, 9) is None


@pytest.mark.parametrize("unknown", [b"", b"\x01", b"\xff" + mark("a", "", "", False)[0][1:]])
def test_a_mark_of_another_version_is_new_information(unknown):
    progress = Progress()
    for step in range(1, 20):
        assert progress.observe(ToolSpan("trace", "project", 0, step=step, mark=unknown), False) == 0
    assert progress.stuck(False) is None
    assert progress.stuck(True) is None


def test_memory_is_bounded():
    agent = Agent()

    def held_after(steps):
        for _ in range(steps):
            agent.take([shell(noise(agent.step), noise(agent.step)), failing_tests(0)])
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert held_after(600) * 1.3 > held_after(1200)
    finally:
        tracemalloc.stop()
