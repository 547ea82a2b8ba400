"""What of users' text is kept. Every record passes through here before it is written."""

import re
from collections.abc import Sequence

from loop_guard.config.schema import Policy
from loop_guard.records import AgentStarted, Content, Event, Finding, ModelSpan, Record, RunOpened, ToolSpan

MASK = "[masked]"
TITLE_CHARS = 120
EXCERPT_CHARS = 300
ERROR_CHARS = 1000
_REAL_KEY = re.compile(r"[\w.~+/=:|-]{12,}", re.ASCII)
"""Placeholders such as `ollama` or `x` are no secret, and masking them would garble the text."""


def masked(text: str, credentials: Sequence[str]) -> str:
    for credential in filter(_REAL_KEY.fullmatch, credentials):
        text = text.replace(credential, MASK)
    return text


def captured(records: Sequence[Record], policy: Policy, credentials: Sequence[str]) -> list[Record]:
    """Masks first and shortens after, so that half a key is never left."""
    credentials = list(filter(_REAL_KEY.fullmatch, credentials))

    def keep(text: str, chars: int) -> str:
        if not text or policy.capture == "metadata":
            return ""
        text = masked(text, credentials)
        return text if len(text) <= chars else text[: chars - 1] + "…"

    kept: list[Record] = []
    for record in records:
        if isinstance(record, Content):
            if policy.capture == "metadata":
                continue
            for credential in credentials:
                record.body = record.body.replace(credential.encode(), MASK.encode())
        elif isinstance(record, ModelSpan):
            record.error = keep(record.error, ERROR_CHARS)
        elif isinstance(record, ToolSpan):
            record.arguments_excerpt = keep(record.arguments_excerpt, EXCERPT_CHARS)
        elif isinstance(record, RunOpened | AgentStarted):
            record.title = keep(record.title, TITLE_CHARS)
        elif isinstance(record, Event | Finding):
            record.excerpt = keep(record.excerpt, EXCERPT_CHARS)
        kept.append(record)
    return kept
