import pytest

from tests.support.findings import INPUT, Talk, tool

TOOLS = [tool(f"tool_{number}", "Does one of many things. " * 100) for number in range(20)]


def work(names, prompt_tokens=15_000, policy=""):
    talk = Talk(policy, tools=TOOLS, model="automatic")
    for name in names:
        talk.use(name, fresh=prompt_tokens)
    talk.finish(fresh=prompt_tokens)
    return talk


def test_the_cost_is_that_of_the_unused_definitions_on_every_step():
    talk = work(["tool_0"] * 11)
    (found,) = talk.findings()
    assert found.rule == "unused_tools" and found.message.startswith("19 of 20 tools")
    tokens = int(found.message.split("about ")[1].split()[0].replace(",", ""))
    assert found.cost_nusd == 12 * tokens * INPUT
    talk.say("Thanks.")
    talk.finish(fresh=15_000)
    assert (talk.cost("unused_tools"), talk.times("unused_tools")) == (13 * tokens * INPUT, 1)


def test_definitions_that_are_marked_for_loading_on_demand():
    talk = Talk(tools=[spec | {"defer_loading": True} for spec in TOOLS], model="automatic")
    for _ in range(11):
        talk.use("tool_0", fresh=15_000)
    talk.finish(fresh=15_000)
    assert not talk.findings()


def test_a_stop_ends_the_work_too():
    assert work(["tool_0"] * 11, policy="max_steps = 11").findings("unused_tools")


@pytest.mark.parametrize(
    ("names", "prompt_tokens"),
    [
        (["tool_0"] * 5, 15_000),
        ([f"tool_{number}" for number in range(15)], 15_000),
        (["tool_0"] * 11, 90_000),
        (["tool_0"] * 11, 2000),
    ],
    ids=["a short run", "most are used", "a small share", "not billed"],
)
def test_near_misses(names, prompt_tokens):
    assert not work(names, prompt_tokens).findings()
