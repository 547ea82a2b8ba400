import pytest

from loop_guard.config.parse import ConfigError, near_project, parse
from loop_guard.config.schema import Policy, ToolPolicy


def read(text):
    return parse(text, "policy.toml")


def refusal(text):
    with pytest.raises(ConfigError) as caught:
        read(text)
    return caught.value


def test_an_empty_file_gives_the_built_in_policy():
    assert read("").policy("anything") == Policy()


def test_projects_inherit_override_and_lift_defaults():
    config = read("""
        [defaults]
        daily_budget_usd = 50
        max_steps = 10
        mode = "observe"
        [projects.Support]
        max_steps = "none"
        max_turn_steps = "none"
        mode = "enforce"
    """)
    assert config.policy("support") == Policy(daily_budget_usd=50, max_turn_steps=None)
    assert config.policy("other") == Policy(daily_budget_usd=50, max_steps=10, mode="observe")


def test_tool_rules_merge_and_the_most_specific_comes_first():
    config = read("""
        [defaults.tools]
        "*" = { max_result_chars = 100 }
        bash = { action = "approve", arguments = "rm ", max_result_chars = 50, polls = true }
        [projects.a.tools]
        "mcp_*" = { action = "deny" }
        bash = { action = "deny", max_result_chars = 70 }
    """)
    assert config.policy("a").tools == (
        ("bash", ToolPolicy(action="deny", max_result_chars=70, polls=True)),
        ("mcp_*", ToolPolicy(action="deny")),
        ("*", ToolPolicy(max_result_chars=100)),
    )


def test_allowing_some_arguments_keeps_the_default_rule_for_the_rest():
    config = read("""
        defaults.tools.bash = { action = "deny" }
        projects.a.tools.bash = { action = "allow", arguments = "ls" }
    """)
    rules = config.policy("a").rules_for("bash")
    assert [(rule.action, rule.arguments) for rule in rules] == [("allow", "ls"), ("deny", None)]


def test_an_error_gives_file_line_key_value_and_the_nearest_key():
    error = refusal(
        '# max_step\n[projects.a]\nallowed_models = [\n  "x",\n]\nmax_step = 25\nmode = "observe"\n'
    )
    assert str(error) == "policy.toml, line 6: projects.a.max_step = 25: unknown key. Did you mean max_steps?"
    assert error.key == "max_step"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("[defaults]\nrun_budget_usd = -1", 2, "= -1: must be 0 or more"),
        ("[defaults]\nrun_budget_usd = nan", 2, "finite"),
        ("[total]\n\ndaily_budget_usd = inf", 3, "finite"),
        ("[defaults]\nrun_budget_usd = 1e300", 2, "at most 1,000,000,000"),
        ("[defaults]\nmax_steps = " + "9" * 400, 2, "at most"),
        ('[defaults]\nrun_budget_usd = "$5"', 2, "no quotes or unit"),
        ("[defaults]\nmax_steps = false", 2, 'For no limit, write "none"'),
        ("[defaults]\nmax_steps = 2.5", 2, "whole number"),
        ("[defaults]\nmax_output_tokens = 0", 2, "1 or more"),
        ('[defaults]\nmax_response_bytes = "none"', 2, "must be a number"),
        ('[defaults]\ntimezone = "Europe/Pariss"', 2, 'Did you mean "Europe/Paris"?'),
        ('[defaults]\ntimezone = "new york"', 2, 'Did you mean "America/New_York"?'),
        ('[defaults]\ntimezone = ""', 2, "unknown time zone"),
        ('[defaults]\nmode = "observ"', 2, 'Did you mean "observe"?'),
        ('[defaults]\nallowed_models = "gpt-*"', 2, "must be a list"),
        ('[defaults]\nallowed_models = [\n"a",\n3,\n]', 4, "allowed_models[1] = 3: must be text"),
        ('[defaults.tools.x]\naction = "deny"\narguments = "("', 3, "not a regular expression"),
        ('\n[defaults.tools.x]\narguments = "rm"', 2, "needs an action"),
        ('[defaults.tools.x]\npolls = "yes"', 2, "true or false"),
        ("\n\n[project.a]\nmax_steps = 1", 3, "Did you mean projects?"),
        ("max_steps = 1", 1, "belongs under [defaults]"),
        ("[projects]\nmax_steps = 1", 2, "must be a table"),
        ("[[projects]]\nname = 'a'", 1, "single brackets"),
        ("[projects.Café]", 1, "Put a name in quotes"),
        ("[defaults.tools.delete_*]", 1, "Put a name in quotes"),
        ("[defaults]\nmax_steps = 1\nmax_steps = 2\n", 3, "is set twice"),
        ("[defaults]\n[defaults]\n", 2, "Merge the two"),
        ("[defaults]\nmode = observe", 2, "Text takes straight quotes"),
        ("[defaults]\nrun_budget_usd = 0,50", 2, "a number is written like 0.50"),
        ("[defaults]\nmax_steps =\u00a01", 2, r'invisible character "\u00a0"'),
        ('[defaults]\nmask_patterns = ["\\d+"]', 2, "single quotes"),
        ('[transcripts]\nto = "C:\\Users"', 2, "single quotes"),
        ('[defaults]\nmask_patterns = ["\\bACME"]', 2, "single quotes"),
        ('[defaults.tools.x]\naction = "deny"\narguments = "\\brm\\b"', 3, "single quotes"),
        ("[prices.gpt-4.1]\ninput = 1", 1, 'write [prices."gpt-4.1"]'),
        ("[total]\nrun_budget_usd = 1", 2, "belongs under [defaults]"),
        ('[defaults]\nmax_run_tokens = "1,000"', 2, 'max_run_tokens = "1,000"'),
        ('[dashboard]\nallowed_hosts = ["https://guard.test"]', 2, "must be a host name"),
        ('[proxy]\nallowed_hosts = ["*.guard.test"]', 2, "must be a host name"),
        ('[projects."Caf\u00e9"]\n[projects."cafe\u0301"]', 2, "the same project as"),
        ("[prices.m]\ninput = 1\nouput = 2", 3, "Did you mean output?"),
        ("[prices.m]\ninput = 1", 1, "needs output"),
        (
            "[prices.m]\ninput = 1\noutput = 1\n[[prices.m.tiers]]\ninput = 2\noutput = 2",
            4,
            "above_input_tokens",
        ),
        ('[upstreams.a]\nurl = "localhost:8000"', 2, "must be a URL"),
        ('[upstreams.a]\nurl = "http://localhost:port"', 2, "must be a URL"),
        ('[upstreams.a]\nprovider = "openai"', 1, "needs url"),
        ('[upstreams.p]\nurl = "http://localhost"', 1, "part of a URL"),
    ],
)
def test_bad_input_is_refused_with_its_line_and_cause(text, line, words):
    error = refusal(text)
    assert words in str(error)
    assert error.line == line
    assert refusal(text.replace("\n", "\r\n")).line == line


@pytest.mark.parametrize(
    "line",
    [
        'url = "https://me:s3cret@localhost"',
        'url = "https://localhost/?key=s3cret"',
        'url = "s3cret"',
        'api_key = "s3cret"',
        'auth = ["s3cret"]',
    ],
)
def test_errors_hold_no_credentials(line):
    assert "s3cret" not in str(refusal(f"[upstreams.a]\n{line}"))


def test_errors_are_one_line_of_plain_text():
    assert str(refusal('[projects."a\\u001b[2J\\n"]\nmode = "\\u009b\\n"')).isprintable()


def test_near_project():
    config = read("[projects.support]\n[projects.web]")
    names = ["Suport", "SUPPORT", "billing", "default"]
    assert [near_project(config, name) for name in names] == ["support", None, None, None]
