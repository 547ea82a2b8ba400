import pytest

from loop_guard.records import AgentStarted, Event, RunOpened
from tests.support.replies import Turn
from tests.support.scripted import Scripted, result, user
from tests.support.server import MODEL

ERRAND = "Read notes.txt and tell me in one line what it says about the release."
SUMMARY = "The user asked about the notes, which say to ship on Monday. " * 6
TOOLS = [{"type": "function", "function": {"name": "read"}}]
RUN = {"run_id": "r"}


def read(name):
    return Turn(calls=[("read", {"file": name})])


def work(proxy, steps, **caller):
    history = [user("Do the task.")]
    for number in range(steps):
        _, reply = proxy.step(history, read(f"{number}.txt"), **RUN, **caller)
        history += [reply, result(reply, f"file {number}")]
    return history


@pytest.mark.parametrize(("sign", "fields"), [("stream", {"stream": True}), ("tools", {"tools": TOOLS})])
def test_an_errand_with_no_header_is_side_and_gives_no_title(sign, fields):
    proxy = Scripted()
    errand, _ = proxy.step([user("Rate this task.")], Turn("3"), loop_sign=sign, **RUN)
    body = {"model": MODEL, "messages": [user("Fix the build.")]} | fields
    main, _ = proxy.step(body, Turn("Done."), loop_sign=sign, **RUN)
    assert (errand.agent.kind, main.agent.kind, main.run.turns) == ("side", "main", 1)
    assert [r.title for r in proxy.of(RunOpened | AgentStarted) if r.title] == ["Fix the build."]


def test_a_late_title_is_not_kept_under_metadata_capture():
    proxy = Scripted('[defaults]\ncapture = "metadata"')
    proxy.step([user("Rate this task.")], Turn("3"), side=True, **RUN)
    proxy.step([user("Fix the build.")], Turn("Done."), **RUN)
    assert [started.title for started in proxy.of(AgentStarted)] == ["", ""]


async def test_a_run_that_an_errand_opened_is_listed_by_its_task_and_its_stop(proxy):
    where = {"run": "r~steps1", "headers": {"user-agent": "GeminiCLI/1"}}
    for text, stream in (("Rate this.", False), ("Rate this again.", False), ("Fix the build.", True)):
        got = await proxy.post({"model": MODEL, "messages": [user(text)], "stream": stream}, **where)
    run = await proxy.run(got.trace_id)
    assert (run["title"], run["state"]) == ("Fix the build.", "stopped")


def test_a_stop_is_told_once_for_errands_and_once_for_the_loop():
    proxy = Scripted("[defaults]\nmax_steps = 0")
    for number, side in enumerate((True, True, False, False, True)):
        assert proxy.admit(proxy.place([user(f"Call {number}")], side=side, **RUN))
    assert [event.agent for event in proxy.of(Event)] == [0, 2]


@pytest.mark.parametrize(
    "text",
    [
        "<session_context>\nThe folder holds <3 files.\n</session_context>Fix the build.",
        "<system-reminder>a</system-reminder>Fix the\nbuild.<system-reminder>never closed",
        "New task:\nFix the build.",
    ],
)
def test_a_title_leaves_out_what_the_client_added(text):
    proxy = Scripted()
    proxy.step([user(text)], Turn("Done."))
    assert proxy.of(RunOpened)[0].title == "Fix the build."


@pytest.mark.parametrize("task", [ERRAND, "gAAAAABencrypted"])
def test_a_sub_agent_in_the_background_is_under_the_call_that_began_it(task):
    proxy, history = Scripted(), [user("Do the task.")]
    spawns = [("spawn", {"name": "writer", "task": "Write."}), ("spawn", {"name": "reader", "task": ERRAND})]
    parent, reply = proxy.step(history, Turn(calls=spawns), **RUN)
    history += [reply, *(result({"tool_calls": [call]}, "started") for call in reply["tool_calls"])]
    proxy.step(history, Turn(calls=[("wait", {})]), **RUN)
    sub, _ = proxy.step([user(task)], Turn("Monday."), agent="a1", agent_name="reader", **RUN)
    assert sub.agent.parent_span_id == parent.agent.tips[0].span.calls[1].span_id


def test_a_sub_agent_is_shown_by_its_name_and_known_by_its_id():
    proxy = Scripted()
    work(proxy, 1)
    first, reply = proxy.step([user(ERRAND)], read("a"), agent="a1", agent_name="Explore", **RUN)
    twin, _ = proxy.step([user(ERRAND)], read("b"), agent="a2", agent_name="Explore", **RUN)
    proxy.restart()
    again = proxy.place([user(ERRAND), reply, result(reply)], agent="a1", agent_name="Explore", **RUN)
    assert again.agent.number == first.agent.number != twin.agent.number
    assert [started.name for started in proxy.of(AgentStarted)] == ["", "Explore", "Explore"]


@pytest.mark.parametrize("kept", [0, 2, 6])
def test_an_announced_compaction_starts_no_turn(kept):
    proxy = Scripted()
    history = work(proxy, 3)
    asking, _ = proxy.step([*history[:5], user("Sum up.")], Turn("Short."), compacting=True, **RUN)
    proxy.restart()
    after, _ = proxy.step([user("So far: short."), *history[len(history) - kept :]], read("next"), **RUN)
    assert (asking.incoming.kind, asking.new_turn, after.compacted) == ("compact", False, True)
    assert (after.agent.kind, after.agent.turn_steps, after.run.turns) == ("main", 5, 1)


@pytest.mark.parametrize(("opening", "compacted"), [(f"So far: {SUMMARY}", True), ("Go on.", False)])
def test_a_summary_before_the_latest_steps_is_a_compaction(opening, compacted):
    proxy = Scripted()
    history = work(proxy, 3)
    proxy.step([*history, user("Sum up.")], Turn(SUMMARY), side=True, **RUN)
    after = proxy.place([user(opening), *history[-2:]], **RUN)
    assert (after.agent.kind, after.compacted) == ("main", compacted)
