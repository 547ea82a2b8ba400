from proxy.launch.pointing import point


def route(name, url, setting):
    return f"http://127.0.0.1:1/{url or name}"


def pointed(**environment):
    return point(["agent"], environment, route).environment


def test_the_three_main_variables_are_set_and_the_rest_is_kept():
    launch = point(
        ["agent", "-x"], {"EDITOR": "ed", "LOOP_GUARD_TOKEN": "secret", "OPENAI_BASE_URL": ""}, route
    )
    assert launch.argv == ["agent", "-x"]
    assert launch.environment == {
        "EDITOR": "ed",
        "OPENAI_BASE_URL": "http://127.0.0.1:1/openai",
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:1/anthropic",
        "GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:1/gemini",
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
    }


def test_each_variable_that_was_set_still_leads_to_its_own_place():
    got = pointed(OPENAI_BASE_URL="a", OPENAI_API_BASE="b", AZURE_OPENAI_ENDPOINT="c")
    assert [got[name][-2:] for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT")] == [
        "/a",
        "/b",
        "/c",
    ]


def test_a_key_for_another_host_is_not_sent_to_the_vendor():
    assert pointed(OPENAI_API_BASE="local")["OPENAI_BASE_URL"] == "http://127.0.0.1:1/local"


def test_the_proxy_is_reached_directly():
    got = pointed(HTTP_PROXY="http://127.0.0.1:2", NO_PROXY="intranet")
    assert got["no_proxy"] == got["NO_PROXY"] == "intranet,127.0.0.1"
    assert pointed(all_proxy="http://127.0.0.1:2", no_proxy="*")["NO_PROXY"] == "*"
