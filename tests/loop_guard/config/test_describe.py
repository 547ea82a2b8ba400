from loop_guard.config.describe import describe_changes
from loop_guard.config.parse import parse


def changes(old, new):
    return describe_changes(parse(old, "old"), parse(new, "new"))


def test_a_comment_is_no_change():
    assert changes("defaults.max_steps = 1", "defaults.max_steps = 1 # why") == []


def test_an_inherited_change_is_listed_once():
    assert changes("defaults.max_steps = 1\n[projects.a]", "defaults.max_steps = 2\n[projects.a]") == [
        "defaults.max_steps: 1 -> 2"
    ]


def test_a_removed_project_falls_back_to_the_defaults():
    old = "[projects.a]\nrun_budget_usd = 0.5\ntools.x.action = 'deny'"
    assert changes(old, "") == [
        "projects.a.run_budget_usd: 0.5 -> none",
        'projects.a.tools.x.action: "deny" -> none',
    ]


def test_a_url_shows_only_its_host():
    assert changes("", "upstreams.openai.url = 'http://localhost:9/s3cret'") == [
        'upstreams.openai.url: "https://api.openai.com" -> "http://localhost:9/..."'
    ]
