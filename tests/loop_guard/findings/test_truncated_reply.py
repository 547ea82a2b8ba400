from tests.support.findings import Talk


def test_a_cut_call_is_named_and_is_money_lost():
    talk = Talk()
    span = talk.step(("write", {}), output=1024, cut=True)
    (found,) = talk.findings()
    assert (found.rule, found.subject, found.cost_nusd) == ("truncated_reply", "write", span.cost_nusd)


def test_cut_text_is_still_of_use_but_no_text_is_not():
    talk = Talk()
    talk.step(text="It begins", cut=True)
    talk.say("Again.")
    span = talk.step(cut=True)
    assert [found.cost_nusd for found in talk.findings()] == [None, span.cost_nusd]


def test_the_fix_names_our_own_limit_when_that_cut_it():
    talk = Talk("max_output_tokens = 200")
    talk.step(text="It begins", output=200, cut=True)
    assert "max_output_tokens" in talk.findings("truncated_reply")[0].fix


def test_a_probe_with_a_tiny_limit_is_meant_to_be_cut():
    talk = Talk(max_tokens=1)
    talk.step(text="Y", output=1, cut=True)
    assert not talk.findings()
