import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loop_guard.progress import mark
from loop_guard.progress.envelopes import unwrapped
from tests.support.loops import ENVELOPES


@pytest.mark.parametrize("name", ENVELOPES)
@given(st.text("ab\\\"'nxu{}: \n\t\x1bµ错").map("said {}".format))
def test_a_wrapped_result_is_the_same_result(name, result):
    assert mark("f", "{}", ENVELOPES[name](result), False) == mark("f", "{}", result, False)


@pytest.mark.parametrize("spell", [json.dumps, repr])
@pytest.mark.parametrize("is_error", [True, False])
def test_an_envelopes_flag_is_believed(spell, is_error):
    result = spell({"content": [{"type": "text", "text": "It is true."}], "isError": is_error})
    assert mark("f", "{}", result, False) == mark("f", "{}", "It is true.", is_error)


@pytest.mark.parametrize(
    "result",
    [
        b'{"text": "a", "page": 2}',
        b'{"content": [{"type": "text", "text": "a"}], "structuredContent": {"rows": 2}}',
        b'[{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]',
        b'["error"]',
        b'{"text": "cut sh',
        b'{"text": "\\ud800"}',
        b'{"text": "\\q"}',
    ],
)
def test_what_is_more_than_an_envelope_or_broken_stays_whole(result):
    assert unwrapped(result) == (result, False)


@pytest.mark.parametrize("opening", ["", '"', '{"text": "', '{"text": "a"'])
@pytest.mark.parametrize("filler", ["\\", " ", "[", '\\"', "text="])
def test_a_long_run_of_packing_is_read_quickly(opening, filler):
    start = time.process_time()
    mark("f", "{}", opening + filler * 500_000, False)
    assert time.process_time() - start < 1
