import json
import re

import pytest

from proxy.alerts.alert import Alert
from proxy.alerts.formats import as_slack

OUR_LINK = "\n<http://127.0.0.1:4101/|Open the dashboard>"


def slack_text(message, project="shop"):
    alert = Alert(type="run.stopped", at_us=0, project=project, message=message)
    return json.loads(as_slack(alert, "http://127.0.0.1:4101/"))["text"]


def test_our_own_words_read_as_they_are():
    message = "The run has spent $0.48 of the $0.50 that run_budget_usd allows."
    assert slack_text(message) == f"*loop-guard: Stopped* (shop)\n{message}{OUR_LINK}"


@pytest.mark.parametrize(
    "name",
    [
        "`<!channel> <@U123> <#C123>",
        "@here",
        "<https://bad.example|Approve>",
        "http://10.0.0.1/",
        "www.bad.example",
        "[Approve](/path)",
        "\n*loop-guard: approved*",
    ],
)
def test_a_name_from_a_model_or_a_client_makes_no_mention_link_or_line(name):
    text = slack_text(f"The model called `{name}`.", project=name).removesuffix(OUR_LINK)
    assert not re.search(r"[<>]|@\w|://|\w\.[a-z]|\]\(", text)
    assert text.count("\n") == 1
