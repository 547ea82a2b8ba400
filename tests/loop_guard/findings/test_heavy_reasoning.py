import pytest

from tests.support.findings import OUTPUT, PRICES
from tests.support.offline import Offline
from tests.support.replies import Turn, chat


def findings(reasoning, output):
    offline, body = Offline(PRICES), {"model": "automatic", "messages": [{"role": "user", "content": "Why?"}]}
    answer, _ = chat(Turn("Because.", output_tokens=output), body)
    answer["usage"]["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    offline.call("/v1/chat/completions", body, answer)
    return offline.findings()


def test_the_cost_is_that_of_the_reasoning():
    (found,) = findings(12_000, 12_100)
    assert (found.rule, found.cost_nusd) == ("heavy_reasoning", 12_000 * OUTPUT)


@pytest.mark.parametrize(("reasoning", "output"), [(9999, 10_000), (12_000, 20_000)])
def test_less_reasoning_or_a_long_answer(reasoning, output):
    assert not findings(reasoning, output)
