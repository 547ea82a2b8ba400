from loop_guard.records import ToolSpan
from tests.support.findings import CACHE_READ, INPUT, Talk

LARGE = "some text " * 10_000


def test_the_cost_is_the_first_sending_and_each_later_one_while_it_is_in_the_history():
    talk = Talk()
    talk.use("dump", result=LARGE)
    for _ in range(10):
        talk.use(fresh=50_000)
    for _ in range(10):
        talk.use(read=50_000)
    talk.messages[2]["content"][0]["content"] = "[cleared]"
    talk.finish(fresh=50_000)
    tokens = next(record.result_tokens for record in talk.records if isinstance(record, ToolSpan))
    assert talk.cost("oversized_result") == tokens * (10 * INPUT + 10 * CACHE_READ)
    assert talk.times("oversized_result") == 1
    assert {(found.step, found.subject) for found in talk.findings("oversized_result")} == {(1, "dump")}


def test_one_character_under_the_size_and_a_result_that_was_cut():
    for policy, result in (("", LARGE[1:]), ("max_tool_result_chars = 4000", LARGE)):
        talk = Talk(policy)
        talk.use(result=result)
        talk.finish(fresh=30_000)
        assert not talk.findings()


def test_the_size_is_a_policy_and_an_unknown_price_is_no_cost():
    talk = Talk("oversized_result_chars = 50", model="unpriced")
    talk.use(result="x" * 50)
    talk.finish()
    assert [(found.rule, found.cost_nusd) for found in talk.findings()] == [("oversized_result", None)]
