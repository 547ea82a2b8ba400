import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loop_guard.calls import OWN_TEXT, Splice
from tests.support.wire import ANTHROPIC, CHAT, GEMINI, RESPONSES, Driver

IMAGE = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
MARK = {"cache_control": {"type": "ephemeral"}}


def parts(texts, kind="text"):
    return [part for text in texts for part in ({"type": kind, "text": text}, IMAGE)]


def tool_result(content):
    return {
        "role": "user",
        "content": [{"type": "tool_result", "content": "first"}, {"type": "tool_result", "content": content}],
    }


def function_response(response):
    return {"parts": [{"functionResponse": {"name": "f", "response": response}}]}


SHAPES = [
    (CHAT, 0, lambda texts: {"role": "tool", "content": "".join(texts) or None}),
    (CHAT, 0, lambda texts: {"role": "tool", "content": parts(texts)}),
    (CHAT, 0, lambda texts: {"role": "tool", "content": [{"row": texts}]}),
    (CHAT, OWN_TEXT, lambda texts: {"role": "user", "content": parts(texts)}),
    (ANTHROPIC, 1, lambda texts: tool_result([IMAGE, *parts(texts)])),
    (
        ANTHROPIC,
        1,
        lambda texts: tool_result(
            [{"type": "search_result", "content": [{"type": "text", "text": t}]} for t in texts]
        ),
    ),
    (
        ANTHROPIC,
        1,
        lambda texts: tool_result(
            [{"type": "document", "source": {"type": "text", "data": t}} for t in texts]
        ),
    ),
    (
        ANTHROPIC,
        OWN_TEXT,
        lambda texts: {"role": "user", "content": [*tool_result("x")["content"], *parts(texts)]},
    ),
    (RESPONSES, 0, lambda texts: {"type": "custom_tool_call_output", "output": parts(texts, "input_text")}),
    (
        RESPONSES,
        0,
        lambda texts: {
            "type": "shell_call_output",
            "output": [{"stdout": t, "stderr": t} for t in ["", *texts]],
        },
    ),
    (RESPONSES, OWN_TEXT, lambda texts: {"role": "user", "content": "".join(texts)}),
    (GEMINI, 0, lambda texts: function_response({"result": "".join(texts)})),
    (GEMINI, 0, lambda texts: function_response({"rows": texts, "error": {"code": 1}})),
    (
        GEMINI,
        OWN_TEXT,
        lambda texts: {"parts": [{"inlineData": {"data": "AA"}}, *({"text": t} for t in texts)]},
    ),
]


@pytest.mark.parametrize(("path", "index", "shape"), SHAPES)
@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(texts=st.lists(st.text('a🙂"\n', max_size=5), max_size=4), data=st.data())
def test_an_edited_entry_reads_as_the_spliced_text_and_nothing_else_changes(path, index, shape, texts, data):
    driver, entry = Driver(path), shape(texts)
    expected = driver.message(entry)
    holder = expected if index == OWN_TEXT else expected.results[index]
    a, b, c, d = sorted(data.draw(st.lists(st.integers(0, len(holder.text)), min_size=4, max_size=4)))
    holder.text = f"{holder.text[:a]}<1>{holder.text[b:c]}<2>{holder.text[d:]}"
    assert driver.message(driver.edit(entry, {index: [Splice(a, b, "<1>"), Splice(c, d, "<2>")]})) == expected


def test_a_part_that_is_cut_whole_goes_and_its_cache_mark_stays():
    content = [{"type": "text", "text": "abc"}, IMAGE, {"type": "text", "text": "def"} | MARK]
    edited = Driver(ANTHROPIC).edit(tool_result(content), {1: [Splice(1, 6, "…")]})
    assert edited == tool_result([{"type": "text", "text": "a…"}, IMAGE | MARK])


def test_references_to_tools_read_as_names_and_are_never_edited():
    driver, entry = Driver(ANTHROPIC), tool_result([{"type": "tool_reference", "tool_name": "grep"}])
    assert driver.message(entry).results[1].text == "grep\n"
    assert driver.edit(entry, {1: [Splice(5, 5, "note")]}) == entry


@pytest.mark.parametrize(
    "part",
    [
        lambda n: {"type": "input_audio", "audio_url": f"data:audio/wav;base64,AAA{n}"},
        lambda n: {"type": "browser_state", "tabs": [{"tab_id": n}]},
    ],
)
def test_results_that_differ_only_in_such_a_part_differ(part):
    one, other = (Driver(ANTHROPIC).message(tool_result([part(n)])) for n in (1, 2))
    assert one != other
