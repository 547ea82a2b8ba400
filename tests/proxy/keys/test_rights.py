import pytest

from loop_guard.config.schema import Upstream
from proxy.keys.rights import right_to
from proxy.wire import endpoint

VERTEX = "/v1/projects/p/locations/us-east5/publishers"
RIGHTS = {
    "metered": [
        "POST /v1/chat/completions",
        "POST /chat/completions/",
        "POST /v1/responses",
        "POST /v1/responses/compact",
        "POST /v1/embeddings",
        "POST /anthropic/v1/messages",
        "POST /v1beta/models/gemini-2.5-pro:streamGenerateContent",
        f"POST {VERTEX}/anthropic/models/claude-opus-4@20250514:rawPredict",
        "POST /openai/deployments/gpt-4.1/chat/completions",
    ],
    "look-up": [
        "GET /v1/models",
        "GET /v1/models/ft:gpt-4o:acme",
        "HEAD /api/hello",
        "POST /v1/messages/count_tokens",
        "POST /v1/responses/input_tokens",
        "POST /v1beta/models/gemini-2.5-pro:countTokens",
    ],
    "": [
        "GET /v1/files",
        "GET /v1/files/f/content",
        "GET /v1/files/models",
        "GET /v1/batches",
        "GET /v1/messages/batches",
        "GET /v1/chat/completions",
        "GET /v1/responses/resp_1",
        "GET /v1/organization/projects/p/models",
        "GET /v1beta/models/veo/operations",
        "GET /v1/models/x;/../files",
        "GET /v1/models/%2e%2e",
        "DELETE /v1/models/ft:gpt-4o:acme",
        "DELETE /v1/responses/resp_1",
        "POST /v1/conversations",
        "POST /v1/conversations/conv_1/items",
        "POST /v1/messages/batches",
        "POST /v1/images/generations",
        "POST /v1/fine_tuning/jobs;/chat/completions",
        "POST /v1/fine_tuning/jobs?/chat/completions",
        "POST /v1/agents/a/messages",
        "POST /v1/batches/x/tokenize",
        "POST /v1beta/models/veo:predictLongRunning",
        "POST /v1beta/cachedContents",
    ],
}


def right(call, *allowed):
    method, path = call.split()
    upstream = Upstream(url="http://127.0.0.1", key_allow_paths=allowed)
    return right_to(method, path, endpoint(method, path, "openai"), upstream)


@pytest.mark.parametrize("expected", RIGHTS)
def test_what_a_key_may_call(expected):
    assert {call: right(call) for call in RIGHTS[expected]} == dict.fromkeys(RIGHTS[expected], expected)


def test_a_granted_path_is_still_metered_and_still_plain():
    assert right("POST /gateway/chat/completions", "POST /gateway/*") == "metered"
    assert right("DELETE /v1/files/f", "* /v1/files/*") == "granted"
    assert right("GET /v1/files/..;/batches", "* /v1/files/*") == ""
