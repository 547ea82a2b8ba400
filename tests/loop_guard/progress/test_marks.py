import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop_guard.progress import mark
from loop_guard.progress.marks import LAYOUT


def test_a_new_screenshot_is_new_information():
    marks = [mark("screenshot", "{}", "", False, media) for media in ("a1", "a1", "b2")]
    assert marks[0] == marks[1] != marks[2]


def test_the_spelling_of_arguments_does_not_count():
    assert mark("f", '{"a":1,"b":"\\u00e9"}', "x", False) == mark("f", '{ "b": "é", "a": 1 }', "x", False)


def test_the_clients_flag_is_believed():
    assert mark("f", "{}", "all is well", True)[1]


@given(st.integers(0, 9999))
def test_a_difference_anywhere_in_a_long_result_counts(at):
    result = "lorem ipsum dolor z\n" * 500
    assert mark("f", "{}", result, False) != mark("f", "{}", result[:at] + "7" + result[at + 1 :], False)


@given(st.text(), st.text(), st.text(), st.booleans())
def test_any_text_gives_a_mark_of_one_size(name, arguments, result, is_error):
    assert len(mark(name, arguments, result, is_error)[0]) == LAYOUT.size


@pytest.mark.parametrize(
    "arguments", ["[1]", "null", '{"a": 1e999}', '{"a": "\\ud800"}', '{"a":' * 5000 + "1" + "}" * 5000, "{"]
)
def test_odd_arguments_still_tell_calls_apart(arguments):
    assert mark("f", arguments, "", False) != mark("f", "{}", "", False)
