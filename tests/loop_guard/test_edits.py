import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loop_guard.edits import cut
from loop_guard.records import Content, Event, ModelSpan, ToolSpan
from tests.support.replies import Turn
from tests.support.scripted import Scripted, result, user

BIG = "start " + "lorem ipsum " * 9000 + "end"


def applied(text, limit):
    splice = cut(text, limit)
    return text if splice is None else text[: splice.start] + splice.note + text[splice.end :]


@settings(derandomize=True, max_examples=200)
@given(st.text(max_size=400), st.integers(1, 300))
def test_a_cut_text_fits_its_limit_and_a_short_one_is_left(text, limit):
    assert len(applied(text, limit)) <= limit
    assert len(text) > limit or applied(text, limit) == text


@pytest.mark.parametrize("glyph", ["e\u0301", "👩🏽\u200d💻"])
@pytest.mark.parametrize("limit", range(100, 108))
def test_no_character_is_split(glyph, limit):
    head, note, tail = applied(glyph * 200, limit).split("\n")
    assert "truncated" in note
    assert head and tail and not (head + tail).replace(glyph, "")


def loop(s, texts):
    history = [user("go")]
    for n, text in enumerate(texts):
        _, reply = s.step(history, Turn(calls=[("read", {"page": n})], input_tokens=5000))
        history += [reply, result(reply, text)]
    return history


def test_the_whole_result_is_kept_and_the_saving_is_counted():
    s = Scripted("[defaults]\nmax_tool_result_chars = 1000")
    loop(s, [BIG, "short", "other"])
    span = s.of(ToolSpan)[0]
    assert (span.result_chars, span.sent_chars) == (len(BIG), pytest.approx(1000, abs=5))
    assert any(BIG.encode() in content.body for content in s.of(Content))
    first, *later = s.of(ModelSpan)
    assert first.saved_tokens == 0
    assert all(span.saved_tokens > 10_000 and span.saved_nusd == 3000 * span.saved_tokens for span in later)


def test_a_result_that_the_model_saw_whole_stays_whole():
    s = Scripted()
    history = loop(s, [BIG, BIG + "!"])
    s.set_policy("[defaults]\nmax_tool_result_chars = 1000")
    assert list(s.place(history).edited) == [4]


def test_a_tool_can_have_its_own_limit():
    s = Scripted('[defaults]\nmax_tool_result_chars = 1000\n[defaults.tools."re*"]\nmax_result_chars = 3000')
    loop(s, [BIG, "short"])
    assert s.of(ToolSpan)[0].sent_chars == pytest.approx(3000, abs=5)


def test_observing_cuts_nothing_and_says_what_it_would_have():
    s = Scripted('[defaults]\nmax_tool_result_chars = 1000\nmode = "observe"')
    arrival = s.place(loop(s, [BIG]))
    s.admit(arrival)
    assert not arrival.edited
    assert [event.rule for event in s.of(Event)] == ["max_tool_result_chars"]
