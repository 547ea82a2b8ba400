import json

import pytest

from proxy.wire.limits import Rejection, limit_rejection, rejects_usage_option
from tests.support.wire import CHAT, Driver

CONTEXT, UNSUPPORTED = Rejection("context"), Rejection("unsupported")


def too_large(maximum=None):
    return Rejection("too_large", maximum)


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (400, "max_tokens is too large for this model", too_large()),
        (
            400,
            "max_tokens is too large: 900. This model supports at most 64 completion tokens",
            too_large(64),
        ),
        (
            400,
            "max_tokens: 900 > 64, which is the maximum allowed number of output tokens for m",
            too_large(64),
        ),
        (
            400,
            "a maxOutputTokens value of 900 but the supported range is from 1 (inclusive) to 65 (exclusive)",
            too_large(64),
        ),
        (
            400,
            "`max_tokens` must be less than or equal to `64`, the maximum is less than the `context_window`",
            too_large(64),
        ),
        (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 64]", too_large(64)),
        (400, "max_tokens (900) exceeds model's maximum output tokens (64) for model m", too_large(64)),
        (
            400,
            "'max_completion_tokens' is too large: 9. This model's maximum context length is 8",
            CONTEXT,
        ),
        (
            400,
            "maximum context length is 8. You requested 9 (4 in the messages, 5 in the completion)",
            CONTEXT,
        ),
        (400, "input length and `max_tokens` exceed context limit: 4 + 5 > 8", CONTEXT),
        (
            402,
            "This request requires more credits, or fewer max_tokens.",
            CONTEXT,
        ),
        (413, "Request too large for model `m` on tokens per minute (TPM): Limit 8, Requested 9", CONTEXT),
        (400, "Unsupported parameter: 'max_tokens' is not supported with this model.", UNSUPPORTED),
        (400, "Unrecognized request argument supplied: max_completion_tokens", UNSUPPORTED),
        (
            422,
            {"detail": [{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"]}]},
            UNSUPPORTED,
        ),
        (400, "prompt is too long: 9 tokens > 8 maximum", None),
        (400, "maximum context length is 8 tokens. However, your messages resulted in 9 tokens", None),
        (400, "a batchSize value of 9 but the supported range is from 1 (inclusive) to 8 (exclusive)", None),
        (400, "Invalid 'max_output_tokens': integer below minimum value", None),
        (400, "Could not finish the message because max_tokens or model output limit was reached", None),
        (402, "Insufficient credits", None),
        (429, "This would exceed your rate limit. Reduce the prompt length or max_tokens", None),
        (500, "max_tokens is too large", None),
    ],
)
def test_a_rejection_is_told_from_the_body_or_the_message(status, message, expected):
    body = json.dumps({"error": {"message": message, "type": "invalid_request_error"}})
    assert limit_rejection(status, body) == expected
    assert limit_rejection(status, Driver(CHAT).reply(body.encode()).error) == expected


def test_the_usage_option():
    assert rejects_usage_option(400, "Unknown parameter: 'stream_options'.")
    assert not rejects_usage_option(400, "Unknown parameter: 'seed'.")
    assert not rejects_usage_option(500, "stream_options")
