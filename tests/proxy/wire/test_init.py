import pytest

from proxy.wire import endpoint

VERTEX = "/v1/projects/p/locations/us/publishers"


@pytest.mark.parametrize(
    ("method", "path", "name", "use"),
    [
        ("POST", "/openai/deployments/d/chat/completions", "openai-chat", "model"),
        ("POST", "/v1//chat//completions/", "openai-chat", "model"),
        ("POST", "/v1/Chat/./x/../Completions", "openai-chat", "model"),
        ("POST", "/v1/responses/compact", "openai-responses", "model"),
        ("POST", "/messages", "anthropic", "model"),
        ("POST", f"{VERTEX}/anthropic/models/claude-x@1:streamRawPredict", "anthropic", "model"),
        ("POST", f"{VERTEX}/google/models/g:streamGenerateContent", "gemini", "model"),
        ("POST", "/v1/embeddings", "openai-embeddings", "model"),
        ("POST", "/v1beta/models/e:batchEmbedContents", "gemini-embeddings", "model"),
        ("GET", "/v1/responses/resp_1", "openai-responses", "retrieve"),
        ("POST", "/v1/responses/resp_1/cancel", "openai-responses", "retrieve"),
        ("POST", "/v1/responses/input_tokens", "openai-responses", "free"),
        ("POST", "/v1/messages/count_tokens", "anthropic", "free"),
        ("POST", f"{VERTEX}/anthropic/models/count-tokens:rawPredict", "anthropic", "free"),
        ("POST", "/v1beta/models/g:countTokens", "gemini", "free"),
        ("GET", "/v1/models", "openai-chat", "free"),
        ("HEAD", "/api/hello", "openai-chat", "free"),
        ("DELETE", "/v1/responses/resp_1", "openai-chat", "free"),
        ("POST", "/v1/threads/t/messages", "openai-chat", "unmetered"),
        ("POST", "/v1/messages/batches", "anthropic", "unmetered"),
        ("POST", "/v1/images/generations", "openai-chat", "unmetered"),
    ],
)
def test_a_path_tells_the_format(method, path, name, use):
    found = endpoint(method, path, "")
    assert (found.wire.name, found.use) == (name, use)


@pytest.mark.parametrize("separator", "?#; \x00")
def test_a_free_ending_cannot_be_added_to_a_billed_path(separator):
    assert endpoint("POST", f"/v1/messages{separator}/messages/count_tokens", "").use == "model"
    assert endpoint("POST", f"/v1/images/edits{separator}/messages/count_tokens", "").use == "unmetered"


def test_the_provider_picks_the_error_shape_of_an_unknown_path():
    names = [endpoint("POST", "/x", provider).wire.name for provider in ("anthropic", "google", "groq")]
    assert names == ["anthropic", "gemini", "openai-chat"]


def test_opening_a_conversation_is_free_only_where_it_runs_no_model():
    assert endpoint("POST", "/v1/conversations", "openai").use == "free"
    assert endpoint("POST", "/v1/conversations", "mistral").use == "unmetered"
