import json

import pytest

from loop_guard.records import RunOpened, ToolSpan
from tests.support.replies import Turn
from tests.support.scripted import Scripted, result, user
from tests.support.server import MODEL

LOOK = Turn(calls=[("look", {"path": "a.py", "lines": 3})])
LONG = (
    "The refund for the blue kettle was sent to the card that ends in 4417, and takes three days to arrive."
)
PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


@pytest.fixture
def s():
    return Scripted()


def trace(arrival):
    return arrival.run.trace_id


def system(text):
    return {"role": "system", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


def test_attempts_at_one_task_started_at_once_stay_apart(s):
    firsts = [s.place([user("Fix it.")]) for _ in range(3)]
    replies = [s.admit(a) or s.answer(a, LOOK)["choices"][0]["message"] for a in firsts]
    seconds = [s.place([user("Fix it."), reply, result(reply)]) for reply in reversed(replies)]
    assert len(set(map(trace, firsts))) == 3
    assert list(map(trace, reversed(seconds))) == list(map(trace, firsts))


def test_twins_with_no_ids_each_get_a_run(s):
    firsts = [s.step([user("hi")], Turn("Hello!"))[0] for _ in range(2)]
    seconds = [s.place([user("hi"), said("Hello!"), user(name)]) for name in ("Ann", "Bo")]
    assert set(map(trace, seconds)) == set(map(trace, firsts))


def test_twins_go_back_to_their_own_key_and_their_own_instructions(s):
    ann, bo = (system(f"The customer is {name}.") for name in ("Ann", "Bo"))
    askers = [(ann, "key-1"), (bo, "key-1"), (ann, "key-2")]
    firsts = [s.step([first, user("hi")], Turn("Hello!"), key=key)[0] for first, key in askers]
    seconds = [s.place([first, user("hi"), said("Hello!"), user("?")], key=key) for first, key in askers]
    assert list(map(trace, seconds)) == list(map(trace, firsts))


def test_a_stranger_with_the_same_opening_does_not_join(s):
    first, _ = s.step([user("hi")], Turn("Hello!"))
    assert trace(s.place([user("hi"), said("Hello!"), user("mine")], key="another")) != trace(first)
    s.step([user("hi"), said("Hello!"), user("I am Ann")], Turn("Hi, Ann."))
    assert trace(s.place([user("hi"), said("Hello!"), user("I am Bo")])) != trace(first)


def test_the_same_last_exchange_in_another_conversation_does_not_join(s):
    history = [user("I am Ann"), said("Cancel it?"), user("yes")]
    first, _ = s.step(history, Turn(LONG))
    assert trace(
        s.place([user("I am Bo"), said("Cancel it?"), user("yes"), said(LONG), user("ok")])
    ) != trace(first)


@pytest.mark.parametrize(
    "call_id", ["functions.look:0", "functions.look_up_order:0", "call_look_up_the_order_1"]
)
def test_counted_call_ids_prove_nothing(s, call_id):
    def numbered(task):
        call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
        reply = {"role": "assistant", "tool_calls": [call]}
        return [user(task), reply, result(reply)]

    ann = numbered("Ann's task")
    first, _ = s.step(ann[:1], {"choices": [{"message": ann[1], "finish_reason": "tool_calls"}]})
    assert trace(s.place(numbered("Bo's task"))) != trace(first)
    assert trace(s.place(ann)) == trace(first)


def test_a_random_id_with_a_count_after_it_is_proof(s):
    call = {"id": "call_3fa9b2c1d0e4_0", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    reply = {"role": "assistant", "tool_calls": [call]}
    first, _ = s.step([user("go")], {"choices": [{"message": reply, "finish_reason": "tool_calls"}]})
    assert trace(s.place([user("Rewritten."), reply, result(reply)])) == trace(first)


def test_twins_are_told_apart_by_call_ids_that_look_counted(s):
    def reply(call_id):
        call = {"id": call_id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
        return {"role": "assistant", "tool_calls": [call]}

    replies = [reply("ann_0"), reply("bo_0")]
    firsts = [s.step([user("go")], {"choices": [{"message": message}]})[0] for message in replies]
    assert [trace(s.place([user("go"), m, result(m)])) for m in replies] == list(map(trace, firsts))


def test_a_second_step_that_is_sent_again_stays_in_its_run_without_ids(s):
    """Its reply was recorded, and never reached the client."""
    call = {"id": "call_0", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    reply = {"role": "assistant", "tool_calls": [call]}
    first, _ = s.step([user("go")], {"choices": [{"message": reply}]})
    s.step([user("go"), reply, result(reply)], Turn("Done."))
    s.restart()
    assert trace(s.place([user("go"), reply, result(reply)])) == trace(first)
    assert trace(s.place([user("go"), reply, result(reply, "another user's")])) != trace(first)


def test_another_user_with_the_same_question_is_no_sub_agent(s):
    desk, searcher = ([system(text), user(LONG)] for text in ("Help.", "Search."))
    first, _ = s.step(desk, Turn(calls=[("search", {"query": LONG})]))
    assert trace(s.place(desk)) != trace(first)
    assert trace(s.place(searcher)) == trace(first)


def test_projects_never_mix(s):
    first, reply = s.step([user("go")], LOOK, project="a")
    assert trace(s.place([user("go"), reply, result(reply)], project="b")) != trace(first)
    assert trace(s.place([user("x")], project="a", run_id="r")) != trace(
        s.place([user("x")], project="b", run_id="r")
    )


def reserialised(history):
    call = history[1]["tool_calls"][0]
    call["function"]["arguments"] = json.dumps(
        json.loads(call["function"]["arguments"]), indent=1, sort_keys=True
    )
    history[1] |= {"refusal": None, "audio": None}


def with_cache_marks(history):
    history[0]["content"] = [
        {"type": "text", "text": history[0]["content"], "cache_control": {"type": "ephemeral"}}
    ]


def with_reminders(history):
    history[0]["content"] += "<system-reminder>Be brief.</system-reminder>"
    history.insert(1, {"role": "system", "content": "It is noon."})


def with_new_ids(history):
    history[1]["tool_calls"][0]["id"] = history[2]["tool_call_id"] = "tooluse_rewritten_by_the_client"


def flattened(history):
    history[1:] = [said(f"Calling tools:\n{history[1]['tool_calls']}"), user("Observation:\nok")]


def with_a_message_of_its_own(history):
    history += [said("Let me think."), user("Go on.")]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "change",
    [reserialised, with_cache_marks, with_reminders, with_new_ids, flattened, with_a_message_of_its_own],
)
def test_a_history_that_the_client_changed_is_followed(s, change, restart):
    first, reply = s.step([user("go")], LOOK)
    history = [user("go"), reply, result(reply)]
    change(history)
    if restart:
        s.restart()
    second = s.place(history)
    assert trace(second) == trace(first)
    assert [r.span.name for r in second.results] == ["look"]


def test_a_sliding_window_is_followed(s):
    history, traces = [], set()
    for n in range(8):
        history.append(user(f"Question {n}"))
        arrival, reply = s.step(history[-5:], Turn(f"{n}: {LONG}"))
        history.append(reply)
        traces.add(trace(arrival))
    assert len(traces) == 1


def counted(*names):
    """A reply whose calls have ids that name no run."""
    calls = [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": "{}"}}
        for n, name in enumerate(names)
    ]
    return {"choices": [{"message": {"role": "assistant", "tool_calls": calls}}]}


def test_a_greeting_under_other_instructions_is_not_joined_but_a_task_is(s):
    for opening, joins in (("hi", False), (LONG, True)):
        first, _ = s.step([system("It is 10:00."), user(opening)], Turn("Hello!"))
        second = s.place([system("It is 10:01."), user(opening), said("Hello!"), user("?")])
        assert (trace(second) == trace(first)) is joins


def test_an_edit_of_the_second_message_stays_out_of_a_twins_run(s):
    history = [system("For Ann."), user("hi")]
    for n in range(5):
        history += [s.step(history, Turn(f"Reply {n}" if n else LONG))[1], user(f"Question {n}")]
    other, _ = s.step([system("For Bo."), user("hi")], Turn(LONG))
    assert trace(s.place([*history[:3], user("Edited.")])) != trace(other)


def chat(s, *exchanges, history=()):
    """Gives the last call's trace id, and the history."""
    for question, answer in exchanges:
        arrival, reply = s.step([*history, user(question)], Turn(answer))
        history = [*history, user(question), reply]
    return trace(arrival), history


@pytest.mark.parametrize("kept", [2, 4])
def test_an_edit_after_a_shared_opening_joins_no_other_run(s, kept):
    opening = ("hi", "Hello!"), ("My order", "Which one?")
    ann, _ = chat(s, *opening, ("Ann's", "Sent."), opening[0])
    _, history = chat(s, *opening, ("Bo's", "Lost."))
    assert chat(s, ("Bo's other one", "Sent."), history=history[:kept])[0] != ann


def test_a_greeting_that_the_client_puts_first_is_nobodys_reply(s):
    ann, _ = chat(s, ("I am Ann", "Hello!"))
    assert trace(s.place([said("Hello!"), user("I am Bo")])) != ann


def test_a_long_stock_answer_under_other_instructions_does_not_join(s):
    ann, _ = chat(s, ("Ann's question", LONG * 4), history=[system("It is 10:00.")])
    assert trace(s.place([system("It is 10:01."), user("Bo's"), said(LONG * 4), user("?")])) != ann


def test_a_chat_is_followed_when_it_is_rewound(s):
    history = []
    for n in range(17):
        first, reply = s.step([*history, user(f"Question {n}")], Turn(f"Answer {n}"))
        history += [user(f"Question {n}"), reply]
    assert trace(s.place([*history[:4], user("Edited.")])) == trace(first)


def test_a_window_over_equal_steps_goes_on_from_the_newest(s):
    s.set_policy('[defaults]\nno_progress = "off"')
    steps = []
    for _ in range(8):
        arrival, reply = s.step([user("go"), *steps[-4:]], counted("look"))
        steps += [reply, result(reply, "Error: denied")]
    assert (arrival.run.steps, len(s.of(ToolSpan))) == (8, 7)


@pytest.mark.parametrize(("answer", "runs"), [(LONG * 4, 1), ("Yes.", 3)])
def test_a_chat_that_adds_context_to_the_newest_question_only_is_followed(s, answer, runs):
    history = []
    for n in range(8):
        _, reply = s.step([*history, user(f"Context: ...\nQuestion {n}")], Turn(answer))
        history += [user(f"Question {n}"), reply]
    assert len(s.of(RunOpened)) == runs


def test_a_stock_answer_to_another_question_does_not_join(s):
    first, _ = s.step([user("hi"), said("Hello!"), user("Context: ...\nAnn's question")], Turn(LONG))
    other = s.place([user("hi"), said("Hello!"), user("Bo's question"), said(LONG), user("?")])
    assert trace(other) != trace(first)


def test_a_note_that_the_client_does_not_keep_hides_no_loop(s):
    history = [user("go")]
    for n in range(20):
        arrival = s.place([*history, user(f"Step {n} of 100.")])
        if verdict := s.admit(arrival):
            break
        reply = s.answer(arrival, counted("look"))["choices"][0]["message"]
        history += [reply, result(reply, "Error: denied")]
    assert verdict.rule == "no_progress" and len(s.of(RunOpened)) == 1


@pytest.mark.parametrize("turn", [Turn(calls=[(name, {}) for name in "abc"]), counted(*"abc")])
def test_calls_that_come_back_one_by_one_each_get_their_result(s, turn):
    s.set_policy("[defaults]\nmax_tool_result_chars = 100")
    first, reply = s.step([user("go")], turn)
    parts = [reply | {"tool_calls": [call]} for call in reply["tool_calls"]]
    second = s.place([user("go"), *[m for part in parts for m in (part, result(part, "x" * 999))]])
    assert trace(second) == trace(first)
    assert [r.span.name for r in second.results] == [*"abc"] and sorted(second.edited) == [2, 4, 6]


def test_a_client_that_clears_old_results_is_followed_without_ids(s):
    history = [user("go")]
    for n in range(6):
        _, reply = s.step(history, counted(f"tool_{n}"))
        history += [reply, result(reply, f"Result {n}")]
        if n >= 2:
            history[-5]["content"] = "[cleared]"
    assert len(s.of(RunOpened)) == 1


def test_a_reply_asked_for_again_stays_in_its_run(s):
    history = []
    for n in range(3):
        history.append(user(f"Question {n}"))
        first, reply = s.step(history, Turn(f"Answer {n}"))
        history.append(reply)
    assert trace(s.place(history[:-1])) == trace(first)


def test_a_conversation_kept_by_the_provider_is_one_run(s):
    arrivals = []
    for conversation in ("conv_1", "conv_2", "conv_1"):
        arrivals.append(s.place({"model": MODEL, "conversation": conversation, "input": "hi"}, "responses"))
        s.admit(arrivals[-1])
        s.answer(arrivals[-1], Turn("Hello!"), "responses")
    assert trace(arrivals[0]) == trace(arrivals[2]) != trace(arrivals[1])


@pytest.mark.parametrize("restart", [False, True])
def test_a_reply_that_is_written_in_hops_is_one_turn_of_one_run(s, restart):
    asked, hops = (
        {"contents": [{"role": "user", "parts": [{"text": "Write."}]}]},
        ["First, " * 9, "Last." * 9],
    )
    for hop, token in zip(hops, ({}, {"continuationToken": "ab-_"}), strict=True):
        arrival = s.place(asked | token, "gemini")
        s.admit(arrival)
        more = {} if token else {"finishReason": "CONTINUATION", "continuationToken": "ab+/"}
        candidate = {"content": {"parts": [{"text": hop}]}, **more}
        s.answer(arrival, {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 9000}})
        if restart:
            s.restart()
    assert arrival.input_tokens == 9000 and arrival.run.turns == 1
    later = [{"role": "model", "parts": [{"text": "".join(hops)}]}, {"parts": [{"text": "More."}]}]
    assert s.place({"contents": asked["contents"] + later}, "gemini").tip.span.step == 2


def test_a_reference_to_a_reply_is_followed(s):
    first = s.place({"model": MODEL, "input": "hi"}, "responses")
    s.admit(first)
    item = s.answer(first, Turn("Hello!"), "responses")["output"][0]
    history = [user("hi"), {"type": "item_reference", "id": item["id"]}, user("more")]
    assert trace(s.place({"model": MODEL, "input": history}, "responses")) == trace(first)


@pytest.mark.parametrize("restart", [False, True])
def test_a_retry_is_no_new_run_but_another_user_is(s, restart):
    first = s.place([user("go")])
    s.admit(first)
    s.fail(first)
    if restart:
        s.restart()
    assert trace(s.place([user("go")], key="another")) != trace(first)
    assert trace(s.step([user("go")], Turn("Done."))[0]) == trace(first)
    assert trace(s.place([user("go")])) != trace(first)


def test_our_id_comes_before_the_session_and_the_history(s):
    first, reply = s.step([user("go")], LOOK, run_id="a", session="x")
    assert trace(s.place([user("other")], run_id="a", session="y")) == trace(first)
    assert trace(s.place([user("go"), reply, result(reply)], run_id="b", session="x")) != trace(first)


def test_the_first_conversation_takes_the_traceparent_and_the_next_links_to_it(s):
    first, reply = s.step([user("go")], LOOK, traceparent=PARENT)
    second, _ = s.step([user("other")], LOOK, traceparent=PARENT)
    assert trace(first) == PARENT[3:35] != trace(second)
    assert [(r.parent_span_id, r.linked_trace_id) for r in s.of(RunOpened)] == [
        ("b7ad6b7169203331", ""),
        ("b7ad6b7169203331", trace(first)),
    ]
    fresh = PARENT.replace("0af7", "1111")
    assert trace(s.place([user("go"), reply, result(reply)], traceparent=fresh)) == trace(first)


def test_a_traceparent_cannot_take_a_named_runs_id():
    named = trace(Scripted().place([user("go")], project="other", run_id="nightly"))
    assert trace(Scripted().place([user("go")], traceparent=f"00-{named}-b7ad6b7169203331-01")) != named


@pytest.mark.parametrize(
    ("task", "parents", "joins"), [(LONG, 1, True), ("Look.", 1, False), (LONG, 2, False)]
)
def test_a_sub_agent_joins_only_on_a_long_and_unique_match(s, task, parents, joins):
    traces = {trace(s.step([user("go")], Turn(calls=[("ask", {"input": task})]))[0]) for _ in range(parents)}
    assert (trace(s.place([user(task)])) in traces) is joins
