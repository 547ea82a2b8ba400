import pytest

from tests.support.findings import Talk


def limited(steps_before=0):
    talk = Talk()
    for _ in range(steps_before):
        talk.use()
    talk.send({"type": "error", "error": {"message": "Slow down."}}, status=429, retry_after_s=20)
    return talk


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_retry_that_comes_too_soon(steps_before):
    talk = limited(steps_before)
    talk.now_us += 1_500_000
    talk.finish()
    (found,) = talk.findings()
    assert (found.rule, found.step) == ("ignored_retry_after", steps_before + 1)
    assert "20 s" in found.message and "1.5 s" in found.message


def test_a_wait_shortened_by_jitter():
    talk = limited()
    talk.now_us += 16_000_000
    talk.finish()
    assert not talk.findings()


def test_a_fallback_to_another_model():
    talk = limited(2)
    talk.fields["model"] = "automatic"
    talk.finish()
    assert not talk.findings()
