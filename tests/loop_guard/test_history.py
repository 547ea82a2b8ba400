import pytest

from loop_guard.history import Recogniser
from loop_guard.records import Edit, RunOpened
from tests.support.offline import Offline
from tests.support.wire import RESPONSES, Driver


def shell(call_id, environment="container_reference"):
    call = {"type": "shell_call", "action": {"commands": ["ls"]}, "environment": {"type": environment}}
    output = {"type": "shell_call_output", "output": [{"stdout": "file " * 400}]}
    return call | {"call_id": call_id}, output | {"call_id": call_id}


@pytest.mark.parametrize("speaks_first", [False, True])
def test_a_hosted_shell_splits_no_run_and_its_output_is_not_cut(speaks_first):
    offline, history = Offline("defaults.max_tool_result_chars = 200"), []
    for turn in range(3):
        history.append({"role": "user", "content": f"Question {turn}"})
        output = [{"role": "assistant", "content": "Let me look."}] * speaks_first
        output += [*shell(f"call_{turn}"), {"role": "assistant", "content": f"Answer {turn}"}]
        answer = {"id": f"resp_{turn}", "status": "completed", "output": output}
        span = offline.call(RESPONSES, {"model": "m", "input": history}, answer)
        history += output
    assert (len(offline.of(RunOpened)), span.step, span.turn, offline.of(Edit)) == (1, 3, 3, [])


def test_only_the_output_of_a_hosted_call_is_the_providers():
    calls, outputs = zip(shell("a"), shell("b"), shell("c", "local"), strict=True)
    request, recogniser = Driver(RESPONSES).request(input=[*calls, *outputs]), Recogniser()
    for history in (recogniser.read(request), recogniser.read(request)):
        assert [history.message(entry).role for entry in (3, 4, 5)] == ["other", "other", "tool"]
