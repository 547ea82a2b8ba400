import pytest

from loop_guard.progress.signs import Signs


def signs(result):
    return Signs(result.encode(), "{}", False)


@pytest.mark.parametrize(
    "result",
    [
        "Error: no such order",
        "ValueError: bad date",
        "fatal: not a git repository",
        "<tool_use_error>File has not been read yet</tool_use_error>",
        "An error occurred while running the tool.",
        "Observation: Error executing search",
        "HTTP/1.1 503 Service Unavailable",
        '{"error": {"code": 7}}',
        '{"id": 3, "success": false}',
        "bash: line 1: frob: command not found\n",
        "<returncode>1</returncode>\n<output>\nboom\n</output>",
        "Exit code 2\nusage: frob",
        "Chunk ID: 1\nProcess exited with code 127\nOutput:\n",
        '{"output": "boom", "metadata": {"exit_code": 1}}',
        "collecting\n" * 99 + "=== 2 failed, 5 passed in 1.0s ===\n",
        "starting\n" * 99 + "KeyError: 'total'\n",
    ],
)
def test_a_plain_failure_is_failed(result):
    assert signs(result).failed


@pytest.mark.parametrize(
    "result",
    [
        "",
        "Error handling is described in chapter 3.",
        "errors.py\nmain.py",
        '{"error": null, "rows": 3}',
        '{"errors": []}',
        "5 passed, 0 failed",
        "<returncode>0</returncode>\n<output>\nError: a line of the log\n</output>",
        "<returncode>1</returncode>\n<output>\n</output>",
        "try:\n    pay()\nexcept ValueError:\n    raise",
        "Subject: your payment failed",
        '{"issue": 7, "body": "It prints\\nTypeError: x is undefined"}',
    ],
)
def test_talk_of_errors_is_not_failed(result):
    assert not signs(result).failed


@pytest.mark.parametrize(
    ("result", "troubled"),
    [
        ("The user could not be found", True),
        ("Invalid date", True),
        ("no errors", False),
        ("wrote errors.py and on_error", False),
        ('{"failed": 0}', False),
        ('{"code": 1, "log": "linking\\nerror: no main"}', True),
        ("\x1b[32m0 errors\x1b[0m", False),
        ('{"code": 0, "log": "\\u001b[32m0 errors"}', False),
        ("main.c: \x1b[1;31merror\x1b[0m: no main", True),
    ],
)
def test_trouble_is_wider_than_failure(result, troubled):
    assert signs(result).troubled == troubled


@pytest.mark.parametrize(
    ("result", "pending"),
    [
        ("Still building", True),
        ("Running tests\nFAILED test_total", False),
        ('{"status": "pending", "items": [' + '"one mug", ' * 60 + "]}", False),
    ],
)
def test_only_a_status_is_pending(result, pending):
    assert signs(result).pending == pending
