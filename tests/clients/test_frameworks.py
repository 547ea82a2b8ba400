"""The programs in examples/, which are the Python frameworks' own loops."""

from dataclasses import dataclass, field
from pathlib import Path

import pytest

from proxy.addresses import BASE_URL_VARIABLES, base_urls
from tests.support.replies import Turn

EXAMPLES = Path(__file__).parents[2] / "examples"
ANSWER = "It left on Monday."
ERRAND = "Find out where order 7 is now, and when it left the warehouse."


def find(*numbers):
    return Turn(calls=[("find_order", {"number": number}) for number in numbers])


def code(text):
    return Turn(f"Thought: I will use the tool.\n<code>\n{text}\n</code>")


@dataclass
class Case:
    command: str
    turns: list
    tools: list
    steps: list
    agents: list = field(default_factory=lambda: [("main", "")])
    started_by: str = ""

    @property
    def argv(self):
        program, *arguments = self.command.split()
        return "python", EXAMPLES / program, *arguments


MAIN, FOUND = ("main", 1), ("main", "find_order")
CASES = [
    Case(
        "openai_agents_handoff.py",
        [Turn(calls=[("transfer_to_orders", {})]), find(7), Turn(ANSWER)],
        [("main", "transfer_to_orders"), ("handoff", "find_order")],
        [MAIN, ("handoff", 1), ("handoff", 1)],
        [("main", ""), ("handoff", "orders")],
        "transfer_to_orders",
    ),
    Case(
        "openai_agents_as_tool.py",
        [Turn(calls=[("ask_orders", {"input": ERRAND})]), find(7), Turn("On its way."), Turn(ANSWER)],
        [("main", "ask_orders"), ("sub", "find_order")],
        [MAIN, ("sub", 1), ("sub", 1), MAIN],
        [("main", ""), ("sub", "ask_orders")],
        "ask_orders",
    ),
    Case(
        "pydantic_ai_agent.py",
        [find(7), find(8), Turn(calls=[("final_result", {"text": ANSWER})])],
        [FOUND] * 2,
        [MAIN] * 3,
    ),
    Case(
        "langgraph_agent.py",
        [find(7), Turn("On its way."), find(8, 9), Turn(ANSWER)],
        [FOUND] * 3,
        [MAIN, MAIN, ("main", 2), ("main", 2)],
    ),
    Case(
        "smolagents_agent.py",
        [code("print(find_order(7))"), code("print(find_order(8))"), code(f"final_answer({ANSWER!r})")],
        [("main", "python")] * 2,
        [MAIN] * 3,
    ),
    Case(
        "smolagents_agent.py tools",
        [find(7), find(8), Turn(calls=[("final_answer", {"answer": ANSWER})])],
        [FOUND] * 2,
        [MAIN] * 3,
    ),
    Case("anthropic_tool_runner.py", [find(7), find(8, 9), Turn(ANSWER)], [FOUND] * 3, [MAIN] * 3),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.command)


def assert_whole(ended, case):
    assert (ended.code, ended.run["state"]) == (0, "finished")
    assert ANSWER in ended.output
    assert ended.run["title"] == "Where is order 7?"
    assert (ended.agents, ended.tools, ended.steps) == (case.agents, case.tools, case.steps)
    assert (ended.run["input_tokens"], ended.run["unpriced_calls"]) == (100 * len(case.turns), 0)
    if case.started_by:
        assert ended.started_by(case.agents[1][0]) == case.started_by


def test_every_example_is_tried():
    assert {case.argv[1] for case in CASES} == set(EXAMPLES.glob("*.py"))


@each_case
async def test_a_command_is_one_run(bench, case):
    bench.provider.play(*case.turns)
    assert_whole(await bench.guarded(*case.argv, flags=("--budget", "5")), case)


@each_case
async def test_a_plain_base_url_is_enough(bench, case):
    urls = base_urls(bench.proxy.addresses.proxy_url, bench.proxy.server.policy_file.config)
    bench.environment |= {variable: urls[name] for variable, name in BASE_URL_VARIABLES.items()}
    bench.provider.play(*case.turns)
    ended = await bench.plain(*case.argv)
    assert ended.run["grouped_by"] == "history"
    assert_whole(ended, case)


@each_case
async def test_one_refusal_ends_it(bench, case):
    bench.provider.play(*case.turns)
    bench.assert_stopped(await bench.guarded(*case.argv, flags=("--max-steps", "2")), "max_steps")
    assert len(bench.provider.seen) == 2
