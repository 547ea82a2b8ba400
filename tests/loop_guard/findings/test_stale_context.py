from loop_guard.estimate import text_tokens
from tests.support.findings import CACHE_READ, Talk

PAGE = "some text " * 4000
TOKENS = 8 * text_tokens(PAGE)


def after_eight_pages(steps, prompt_tokens, then=lambda talk: None):
    talk = Talk()
    for _ in range(8):
        talk.use(result=PAGE, read=prompt_tokens)
    talk.use(read=prompt_tokens)
    then(talk)
    for _ in range(steps):
        talk.use(read=prompt_tokens)
    talk.finish(read=prompt_tokens)
    return talk


def test_each_step_adds_what_it_paid_for_the_old_results():
    talk, longer = after_eight_pages(20, TOKENS + 5000), after_eight_pages(20 + 3, TOKENS + 5000)
    assert talk.times("stale_context") == 1
    added = longer.cost("stale_context") - talk.cost("stale_context")
    assert 3 * TOKENS * CACHE_READ <= added < 3.01 * TOKENS * CACHE_READ


def test_results_that_are_recent_or_a_small_part_of_the_prompt():
    assert not after_eight_pages(5, TOKENS + 5000).findings()
    assert not after_eight_pages(20, TOKENS * 3).findings()


def test_results_that_the_client_cleared():
    def clear(talk):
        for message in talk.messages[2:17:2]:
            message["content"][0]["content"] = "[cleared]"

    assert not after_eight_pages(20, TOKENS + 5000, clear).findings()
