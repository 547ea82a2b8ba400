import re
from html import unescape

import pytest

from dashboard.control import Backtest, WouldStop

URL = "/policies?project=p"


def fields(page):
    """What a browser would send back, with no select changed."""
    found = re.findall(r'<input[^>]* name="([^"]+)"[^>]* value="([^"]*)"', page.text)
    return {unescape(name): unescape(value) for name, value in found}


def test_a_review_shows_the_backtest_and_saves_nothing(client, control, policy_file):
    stop = WouldStop(
        trace_id="ab", title="Long job", step=5, rule="max_steps", saved_nusd=10**9, finished_well=True
    )
    control.result, before = Backtest(runs_tried=4, stops=[stop]), policy_file.path.read_text()
    page = client.post(URL, data=fields(client.get(URL)) | {"max_steps": "5", "do": "review"})
    for words in (
        "would have stopped 1",
        "4 runs and saved $1.00",
        "1 of them had finished well",
        "Long job",
    ):
        assert words in page.text
    assert control.acts[0][2].max_steps == 5
    assert policy_file.path.read_text() == before


def test_a_save_writes_only_what_was_changed(client, policy_file, control):
    new = {"max_steps": "5", "new.pattern": "rm*", "new.action": "deny", "do": "save"}
    assert client.post(URL, data=fields(client.get(URL)) | new).status_code == 303
    text = policy_file.path.read_text()
    assert text.startswith("# Ours.\n[projects.p]\nrun_budget_usd = 2  # enough\nmax_steps = 5\n")
    assert text.count("=") == 3
    assert policy_file.config.policy("p").rules_for("rmdir")[0].action == "deny"
    assert control.acts == [("policy_saved", "dashboard")]


def test_every_error_stands_beside_its_field_and_the_typing_is_kept(client, control):
    typed = {"max_steps": "many", "daily_budget_usd": "-1", "max_run_tokens": "9", "new.labels": "private"}
    page = client.post(URL, data=fields(client.get(URL)) | typed | {"do": "save"})
    marked = re.findall(r'<small class="bad" id="(.*)-error"', page.text)
    assert marked == ["daily_budget_usd", "max_steps", "new.labels"]
    assert typed.items() <= fields(page).items()
    assert control.acts == []


def test_an_edit_made_meanwhile_is_not_overwritten(client, policy_file):
    form = fields(client.get(URL)) | {"max_steps": "5", "do": "save"}
    policy_file.set("p", {"run_budget_usd": 3})
    page = client.post(URL, data=form)
    assert page.status_code == 409 and "edited meanwhile" in page.text
    assert policy_file.config.policy("p").max_steps is None
    client.post(URL, data=fields(page) | {"do": "save"})
    assert (policy_file.config.policy("p").max_steps, policy_file.config.policy("p").run_budget_usd) == (5, 3)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("mask_patterns", (r"\d{3,4}-ID",)),
        ("mask_patterns", ("[a-z]+, ID", r"\bID'\"")),
        ("allowed_models", ("a,ID", "b")),
    ],
)
def test_editing_a_list_changes_only_what_was_typed(client, policy_file, key, value):
    policy_file.set("p", {key: value})
    form = fields(client.get(URL))
    client.post(URL, data=form | {key: form[key].replace("ID", "NO"), "do": "save"})
    assert getattr(policy_file.config.policy("p"), key) == tuple(item.replace("ID", "NO") for item in value)


def test_a_list_that_allows_no_model_is_not_shown_as_any(client, policy_file):
    policy_file.set("p", {"allowed_models": "[]"})
    assert fields(client.get(URL))["allowed_models"] == "[]"
