import tomllib

import pytest

from loop_guard.config.edit import DEFAULTS, TOTAL, edited
from loop_guard.config.errors import ConfigError

LAYOUTS = [
    "",
    "# only a comment, and no line end",
    "[projects.A]\nmode = 'observe'",
    "[projects.A.tools.x]\npolls = true\n",
    "[projects.A]\nmode = 'observe'\n[defaults]\n[projects.b]\n[projects.A.tools.x]\npolls = true\n",
    "projects.A.mode = 'observe'\nprojects.b.max_steps = 1\n[defaults]\nmax_steps = 1\n",
    "projects.b.max_steps = 1\ndefaults.max_steps = 1\n",
    "[projects]\nA = { mode = 'observe' }\nb.max_steps = 1\n",
    "[projects.A]\ntools.x.polls = true\nmode = 'observe'\n",
    "[projects.A]\nallowed_models = [\n  'a',\n\n  # b\n]\nmax_steps = 1\n",
    "projects = { b = { max_steps = 1 } }\n",
]


@pytest.mark.parametrize("text", LAYOUTS)
def test_a_change_lands_in_its_place_whatever_the_layout(text):
    expected = tomllib.loads(text)
    project = expected.setdefault("projects", {}).setdefault("A", {})
    project["max_steps"] = 5
    project.setdefault("tools", {})["fs.*"] = {"action": "deny"}
    expected["total"] = {"daily_budget_usd": 9}
    text = edited(text, "A", {"tools.fs.*.action": "deny", "max_steps": 5})
    assert tomllib.loads(edited(text, TOTAL, {"daily_budget_usd": 9})) == expected
    del project["max_steps"], expected["total"]
    assert tomllib.loads(edited(text, "a", {"max_steps": None})) == expected


def test_only_the_value_changes():
    text = "# top\r\n[projects.Support]  # ours\r\nmax_steps = 25   # why\r\n\r\n# end\r\n"
    assert edited(text, "support", {"max_steps": "30"}) == text.replace("25", "30")


def test_a_new_key_goes_above_the_comments_on_what_follows():
    text = "[defaults]\nmax_steps = 1\n\n# About a.\n[projects.a]\n"
    assert edited(text, DEFAULTS, {"mode": "observe"}) == text.replace("1\n", '1\nmode = "observe"\n')


@pytest.mark.parametrize(
    ("key", "given", "value"),
    [
        ("run_budget_usd", " $0.50 ", 0.5),
        ("run_budget_usd", "0,50", "0,50"),
        ("max_steps", "1_000", 1000),
        ("max_steps", "None", "none"),
        ("no_progress", "Off", "off"),
        ("allowed_models", "gpt-*, claude-*\no3", ["gpt-*", "claude-*", "o3"]),
        ("allowed_models", '["a,b"]', ["a,b"]),
        ("allowed_models", ("a",), ["a"]),
        ("allow_unmetered", "none", []),
        ("mask_patterns", r"\d{3,4}-\d+", [r"\d{3,4}-\d+"]),
        ("mask_patterns", "[A-Z]{3}-[0-9]", ["[A-Z]{3}-[0-9]"]),
        ("mask_patterns", "[1]", ["[1]"]),
        ("mask_patterns", "['a,b', 'c']", ["a,b", "c"]),
        ("mask_patterns", "Doe, Jane", "Doe, Jane"),  # One pattern or two? The parser refuses it.
        ("mask_patterns", r'["\d+"]', r'["\d+"]'),
        ("tools.x.polls", "on", {"x": {"polls": True}}),
        ("tools.x.arguments", '12"\n[total]', {"x": {"arguments": '12"\n[total]'}}),
    ],
)
def test_text_takes_the_type_of_its_key(key, given, value):
    assert tomllib.loads(edited("", DEFAULTS, {key: given})) == {"defaults": {key.split(".")[0]: value}}


def test_none_and_blank_remove_a_key_even_a_misspelt_one():
    text = "[defaults]\nmax_step = 1\nmode = 'observe'\n"
    assert edited(text, DEFAULTS, {"max_step": None, "mode": "", "capture": None}) == "[defaults]\n"


@pytest.mark.parametrize("value", [5, None])
def test_an_unknown_key_is_refused(value):
    with pytest.raises(ConfigError, match="Did you mean max_steps"):
        edited("", "a", {"max_step": value})
