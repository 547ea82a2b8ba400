import pytest

from loop_guard.text_actions import confirms, find_actions, possible_actions

FENCE = "Run this:\n\n```bash\npytest -q\n```"


@pytest.mark.parametrize(
    ("reply", "actions"),
    [
        (FENCE, [("bash", "pytest -q")]),
        ("```bash\n\n```", [("bash", "")]),
        ("```sh\r\nls\r\n```\r\nThen we see.", [("bash", "ls")]),
        ("```bash\nls", [("bash", "ls")]),
        ("```bash\nls\n```\nIt calls:\n```python\npay()\n```", [("bash", "ls")]),
        ("```bash\ncat > a.md <<E\n```py\nx\n```\nE\n```", [("bash", "cat > a.md <<E\n```py\nx\n```\nE")]),
        ("Code:\n```py\nprint(1)\n```<end_code>", [("python", "print(1)")]),
        ("Thought: add.\n<code>\nprint(1 + 1)\n</code>", [("python", "print(1 + 1)")]),
        ("Thought: add.\n<code>\nprint(1 + 1)\n", [("python", "print(1 + 1)")]),
        (
            "Calling tools:\n[{'id': 'c1', 'function': {'name': 'search', 'arguments': {'q': 'tea'}}}]",
            [("search", '{"q": "tea"}')],
        ),
        ("Thought: look.\nAction: search\nAction Input: tea\nObservation:", [("search", "tea")]),
        ("Action 2: Search[tea]", [("Search", "[tea]")]),
        ('Action:\n```json\n{"action": "search", "action_input": "tea"}\n```', [("search", "tea")]),
        ('Action:\n{"name": "search", "arguments": {"q": "tea"}}', [("search", '{"q": "tea"}')]),
        ('<tool_call>\n{"arguments": {"q": 1}, "name": "search"}\n</tool_call>', [("search", '{"q": 1}')]),
        (
            "<thinking>hm</thinking>\n<read_file>\n<path>a</path>\n</read_file>\n<list_files>.</list_files>",
            [("read_file", "<path>a</path>"), ("list_files", ".")],
        ),
        (
            "<function=execute_bash>\n<parameter=command>ls</parameter>\n</function>",
            [("execute_bash", "<parameter=command>ls</parameter>")],
        ),
        (
            "```bash\ncat > a.xml <<E\n<order_id>1</order_id>\nE\n```",
            [("bash", "cat > a.xml <<E\n<order_id>1</order_id>\nE")],
        ),
    ],
)
def test_actions_are_found(reply, actions):
    assert [(call.name, call.arguments) for call in find_actions(reply)] == actions


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Your order ships today. Action: none is needed, as 2 < 3.",
        "Use <code>ls</code> for that.",
        "<div>\n<p>Hello</p>\n</div>",
        '```json\n{"name": "Ada", "age": 3}\n```',
        "```yaml\nname: a\n```",
        "<attempt_completion>\n<result>Done</result>\n</attempt_completion>",
        'Action:\n{"action": "Final Answer", "action_input": "42"}',
    ],
)
def test_prose_holds_no_action(reply):
    assert find_actions(reply) == ()


@pytest.mark.parametrize(
    "result",
    [
        "",
        "Observation: 3",
        "<returncode>0</returncode>",
        "[read_file for 'a'] Result:\nhi",
        "EXECUTION RESULT of [x]",
    ],
)
def test_a_marked_or_empty_result_is_confirmed_however_late(result):
    assert confirms(FENCE, result, 600, False, False)


@pytest.mark.parametrize(
    "result", ["3", "a.py\nb.py\n", "Great!\n", "order 4417: two items, delivered", "ok"]
)
def test_raw_output_is_confirmed_when_it_is_quick_or_the_agent_is_known(result):
    assert confirms(FENCE, result, 0.1, False, False)
    assert confirms(FENCE, result, 600, True, False)
    assert not confirms(FENCE, result, 20, False, False)


def test_printed_output_after_a_bare_fence_is_confirmed_however_late():
    assert confirms("```bash\nmake\n```", "built\n", 600, False, False)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "said", ["thanks", "Still fails", "That didn't work.", "ok, and in Rust?", "\u4e3a\u4ec0\u4e48\uff1f"]
)
def test_a_person_is_not_a_result_however_quick(said, known):
    assert not confirms(FENCE, said, 0.0, known, False)


def test_an_agent_with_real_tools_does_not_act_in_text():
    assert not confirms(FENCE, "Exit code 1", 0.1, False, True)


def test_every_block_and_notation_is_possible_though_one_is_found():
    reply = "Action: Search[tea]\nObservation:\n```bash\nls\n```\n```py\npay()\n```"
    assert [call.name for call in possible_actions(reply)] == ["Search", "bash", "python"]
    assert [call.name for call in find_actions(reply)] == ["Search"]
