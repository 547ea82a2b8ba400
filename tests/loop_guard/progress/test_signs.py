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
        ('{"state": "running", "failed": 2}', True),
        ('{"state": "running", "failed": 2, "error": "disk full"}', False),
        ('{"state": "running", "error": 409}', False),
        ("Running tests\nFAILED test_total", False),
        ('{"status": "pending", "items": [' + '"one mug", ' * 60 + "]}", False),
    ],
)
def test_only_a_status_is_pending(result, pending):
    assert signs(result).pending == pending


@pytest.mark.parametrize(
    "result",
    [
        '{"errors": [ ], "id": 7}',
        '{\n  "errors": [\n  ],\n  "id": 7\n}',
        '{"id" : 7, "errors" : { }, "failed" : 0}',
        '{"error": "none", "errors": {"count": 0}}',
        "{'errors': (), 'failed': set()}",
        "{ id: 7, error: undefined }",
        "{ID:7 Error:<nil>}",
        '<testsuite errors="0" failures="0"/>',
        "<errors>0</errors>",
        "No syntax errors detected in cart.php",
        "No errors or failures",
        "It ran without any errors, and is error-free",
        "100% tests passed, 0 tests failed out of 7",
        "Passed!  - Failed:     0, Passed:     7",
        "Failed: 0, passed: 7",
        "# pass 4\n# fail 0\n# skipped 0",
        "{:error=>nil}",
    ],
)
def test_a_report_of_no_errors_is_no_trouble(result):
    assert not signs(result).troubled


@pytest.mark.parametrize(
    "result",
    [
        "Error: 0 is not an id",
        "Error: None of the ids match",
        "cart.go: error: nil pointer dereference",
        "cart.c: error: undefined reference",
        "0 passed, 2 tests failed",
        """{"id": 7, "error": "'a' is taken"}""",
        "The call with no body failed",
        '{\n  "id": 7,\n  "errors": [\n    "quota"\n  ]\n}',
    ],
)
def test_a_nearby_denial_does_not_hide_trouble(result):
    assert signs(result).troubled


@pytest.mark.parametrize(
    "result",
    [
        "Retrying failed for job 7",
        "Retrying failed job 7 failed",
        "Retrying failed job 7. Permission denied.",
        "Failed job not requeued",
        "Failed job 7 was not requeued",
        "Failed job 7 was deleted by someone else",
        "Nobody restarted failed job 7",
    ],
)
def test_only_a_whole_sentence_names_a_thing_without_trouble(result):
    assert signs(result).troubled
