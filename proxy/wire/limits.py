"""Telling from a provider's error that a field which we added to a request was its cause."""

import re
from typing import Literal

from msgspec import Struct

_READ_CHARS = 4000


class Rejection(Struct, frozen=True):
    kind: Literal["too_large", "context", "unsupported"]
    """`context` is about this call only: the prompt and the limit together do not fit the model's window,
    the account's credit or its tokens per minute. The others hold for the model."""
    maximum: int | None = None
    """The model's own limit, where the message states it beyond doubt."""


_FIELD = re.compile(r"max_?(?:completion_?|output_?|new_?)?tokens|max(?:imum)? output tokens")
_MAXIMUM = re.compile(
    r"supports at most (\d{1,9}) completion tokens"  # OpenAI, Azure
    r"|> (\d{1,9}), which is the maximum allowed number of output tokens"  # Anthropic
    r"|tokens`? (?:for \S{1,80} )?must be less than or equal to `?(\d{1,9})"  # Groq
    r"|valid range of max_tokens is \[1, ?(\d{1,9})\]"  # DeepSeek
    r"|range of max_tokens should be \[1, ?(\d{1,9})\]"  # Alibaba
    r"|exceeds model's maximum output tokens \((\d{1,9})\)"  # Ollama
    r"|tokens': integer above maximum value\. expected a value <= (\d{1,9})"  # OpenAI
)
# Vertex
_EXCLUSIVE_MAXIMUM = re.compile(r"supported range is from \d+ \(inclusive\) to (\d{1,9}) \(exclusive\)")
_WINDOW = re.compile(r"context[ _](?:length|limit|window|size)|max_model_len|input tokens|inputs` tokens")
_OUTPUT_SHARE = re.compile(r"in the (?:completion|output)|for the completion|output tokens")
_ALLOWANCE = re.compile(r"can only afford|fewer max_tokens|request too large for .{0,200}tokens per min")
_UNKNOWN_FIELD = re.compile(
    r"unsupported[ _]parameter|not supported|does not support|unrecognized|unknown (?:field|name|parameter)"
    r"|extra_forbidden|not permitted|not allowed|unexpected keyword|is unsupported"
)
_TOO_SMALL = re.compile(r"below minimum|at least \d|must be greater than")
_TOO_LARGE = re.compile(
    r"too (?:large|high|big)|exceed|less than|at most|range|above max|greater than|<=|invalid|maximum"
)


def limit_rejection(status: int, error_text: str) -> Rejection | None:
    """`error_text` is the error's message or its whole body. Ask only about a call whose limit we set."""
    if status not in (400, 402, 413, 422, 429):
        return None
    text = error_text[:_READ_CHARS].lower()
    # OpenRouter and Groq count the limit against credit or rate before the call is made.
    if _ALLOWANCE.search(text):
        return Rejection("context")
    if status in (402, 429):
        return None
    names_field = _FIELD.search(text)
    if names_field and (match := _MAXIMUM.search(text)):
        return Rejection("too_large", int(match[match.lastindex or 0]) or None)
    if names_field and (match := _EXCLUSIVE_MAXIMUM.search(text)):
        return Rejection("too_large", max(int(match[1]) - 1, 0) or None)
    if _WINDOW.search(text) and (names_field or _OUTPUT_SHARE.search(text)):
        return Rejection("context")
    if not names_field or _TOO_SMALL.search(text):
        return None
    if _UNKNOWN_FIELD.search(text):
        return Rejection("unsupported")
    return Rejection("too_large") if _TOO_LARGE.search(text.replace("invalid_request", "")) else None


def rejects_usage_option(status: int, error_text: str) -> bool:
    text = error_text[:_READ_CHARS].lower()
    return status in (400, 422) and ("stream_options" in text or "include_usage" in text)
