import pytest

from tests.support.findings import Talk

ORDER = {"order": 7}


@pytest.mark.parametrize("name", ["issue_refund", "mcp__shop__createTicket", "create_quote", "send_info"])
@pytest.mark.parametrize(("result", "word"), [("ok", "succeeded"), ("Error: request timed out", "timed out")])
def test_the_same_action_again(name, result, word):
    talk = Talk()
    talk.use(name, ORDER, result)
    talk.use("get_order", ORDER)
    span = talk.use(name, ORDER)
    (found,) = talk.findings("duplicate_action")
    assert (found.step, found.subject, found.cost_nusd) == (3, name, span.cost_nusd)
    assert "step 1" in found.message and word in found.message


@pytest.mark.parametrize(
    "calls",
    [
        [("issue_refund", ORDER, "Error: card declined"), ("issue_refund", ORDER)],
        [("issue_refund", ORDER), ("issue_refund", {"order": 8})],
        [("refund_status", ORDER), ("refund_status", ORDER)],
        [("book_room", ORDER), ("cancel_room", ORDER), ("book_room", ORDER)],
        [("delete_file", ORDER), ("bash", {}), ("delete_file", ORDER)],
    ],
)
def test_near_misses(calls):
    talk = Talk()
    for call in calls:
        talk.use(*call)
    assert not talk.findings("duplicate_action")


def test_an_update_counts_when_it_comes_straight_after_itself():
    talk = Talk()
    talk.use("update_order", ORDER)
    talk.use("update_order", ORDER)
    assert talk.times("duplicate_action") == 1


def test_a_person_may_ask_for_it_again():
    talk = Talk()
    talk.use("send_email", ORDER)
    talk.finish()
    talk.say("Send it once more.")
    talk.use("send_email", ORDER)
    assert not talk.findings()


@pytest.mark.parametrize(
    "name", ["retrieve_payment_intent", "refunds.retrieve", "wait_for_charge", "trackTransfer"]
)
def test_a_look_at_a_payment_is_no_payment(name):
    talk = Talk()
    talk.use(name, ORDER, "processing")
    talk.use(name, ORDER, "succeeded")
    assert not talk.findings()
