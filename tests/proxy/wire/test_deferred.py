import pytest

from loop_guard.estimate import request_tokens
from tests.support.findings import Talk
from tests.support.wire import ANTHROPIC, CHAT, RESPONSES, Driver

WORDS = "Looks up the order that a customer asks about. " * 40
SEARCH = {"type": "tool_search"}


def tools(count, deferred=True, schema_key="parameters"):
    schema = {schema_key: {"description": WORDS}}
    return [{"name": f"t{n}", **schema, "defer_loading": deferred} for n in range(count)]


def tokens(path, offered, **fields):
    driver = Driver(path)
    request = driver.request(tools=offered, **fields)
    return request_tokens(request, map(driver.wire.read_message, request.items))


@pytest.mark.parametrize("path", [ANTHROPIC, CHAT, RESPONSES])
def test_only_as_many_count_as_a_search_may_load(path):
    few, more = (tokens(path, [SEARCH, *tools(count, deferred=False)]) for count in (10, 14))
    assert few <= tokens(path, [SEARCH, *tools(100)]) < more


def test_the_largest_are_allowed_for():
    large = {"name": "large", "description": WORDS * 50, "defer_loading": True}
    assert tokens(ANTHROPIC, [*tools(100), large]) > tokens(ANTHROPIC, [large])


def test_chat_defers_nothing_without_a_search():
    assert tokens(CHAT, tools(100)) == pytest.approx(tokens(CHAT, tools(100, deferred=False)), rel=0.05)


def test_responses_shows_descriptions_outside_a_namespace():
    described = [tool | {"description": WORDS} for tool in tools(100)]
    assert tokens(RESPONSES, described) > tokens(RESPONSES, tools(100, deferred=False))
    assert tokens(RESPONSES, [{"type": "namespace", "tools": described}]) < tokens(
        RESPONSES, tools(25, False)
    )


def test_those_that_the_history_loaded_count():
    found = [{"type": "tool_reference", "tool_name": f"t{n}"} for n in range(50, 90)]
    messages = [{"role": "user", "content": [{"type": "tool_result", "content": found}]}]
    assert tokens(ANTHROPIC, tools(100), messages=messages) > tokens(ANTHROPIC, tools(45, False))
    output = {"type": "tool_search_output", "execution": "client", "tools": tools(50)}
    assert tokens(RESPONSES, [SEARCH], input=[output]) > tokens(RESPONSES, tools(45, False))


def test_a_changed_list_is_no_dearer_on_a_later_step():
    talk = Talk("run_budget_usd = 0.2", tools=tools(300, schema_key="input_schema"))
    talk.use("t299")
    talk.fields["tools"].pop(0)
    assert talk.use("t298").calls[0].validation == "valid"
