import pytest

from tests.support.replies import WORDINGS, Turn
from tests.support.scripted import Scripted, result, user
from tests.support.server import MODEL

LONG = "word " * 10_000
LOOK = Turn(calls=[("look", {})], input_tokens=10_000, output_tokens=10)


@pytest.fixture
def s():
    return Scripted()


def test_copies_of_a_known_message_are_in_the_estimate(s):
    _, reply = s.step([user(LONG)], LOOK)
    assert s.place([user(LONG)] * 20 + [reply, result(reply)]).input_tokens > 200_000


def test_one_models_count_does_not_stand_for_anothers(s):
    _, reply = s.step([user(LONG)], LOOK)
    history = [user(LONG), reply, result(reply)]
    assert s.place(history).input_tokens < 10_100
    assert s.place({"model": "claude-next", "messages": history}).input_tokens > 13_000


def test_nor_does_it_when_only_what_is_new_is_sent(s):
    first = s.place({"model": MODEL, "input": LONG}, "responses")
    s.admit(first)
    reply = s.answer(first, Turn("Done.", input_tokens=10_000), "responses")
    body = {"model": "another", "previous_response_id": reply["id"], "input": "More."}
    assert s.place(body, "responses").input_tokens > 13_000


@pytest.mark.parametrize("role", ["user", "system"])
@pytest.mark.parametrize(
    ("text", "left"), [("word " * 8000, 2000), (f"{'-' * 300}\n" * 500, 9500)], ids=["words", "rules"]
)
def test_a_text_that_was_replaced_is_taken_off_but_never_too_much(s, role, text, left):
    kept = [user("A question.")]
    _, reply = s.step([{"role": role, "content": text}, *kept], LOOK)
    second = s.place([{"role": role, "content": "Short."}, *kept, reply, result(reply)])
    assert left < second.input_tokens < left + 100


def test_a_tool_that_is_added_counts_alone(s):
    def tool(n):
        return {"type": "function", "function": {"name": f"tool_{n}", "description": "Reads. " * 50}}

    _, reply = s.step({"model": MODEL, "messages": [user("go")], "tools": [*map(tool, range(99))]}, LOOK)
    body = {"model": MODEL, "messages": [user("go"), reply, result(reply)], "tools": [*map(tool, range(100))]}
    assert 10_100 < s.place(body).input_tokens < 10_400


def test_of_several_passes_only_the_longest_is_the_prompt(s):
    first = s.place({"model": MODEL, "messages": [user(LONG)]}, "anthropic")
    s.admit(first)
    reply = WORDINGS["anthropic"](Turn("Done."), {"model": MODEL})[0]
    one = {"input_tokens": 10_000, "output_tokens": 10}
    s.answer(first, reply | {"usage": one | {"iterations": [one, one, one | {"input_tokens": 500}]}})
    s.restart()
    history = [user(LONG), {"role": "assistant", "content": "Done."}, user("More.")]
    assert 10_000 < s.place({"model": MODEL, "messages": history}, "anthropic").input_tokens < 10_100
