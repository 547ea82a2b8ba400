"""A result that is not flagged as an error says that it failed."""

import re

from loop_guard.arrival import Arrival, Result
from loop_guard.calls import OWN_TEXT
from loop_guard.findings.notice import Notice, Notices
from loop_guard.records import ToolSpan

ERROR_CHARS = 2000
"""A longer result that speaks of an error is mostly a file or a log that was read without fault."""
_RUNS_CODE = re.compile(
    r"bash|shell|terminal|exec|command|python|repl\b|interpreter|(?<![a-z])(?:run|test)", re.I
)
_SEARCHES = re.compile(r"search|find|look_?up|grep|glob", re.I)
_FOUND_NOTHING = re.compile(r"\bnot found|\bno (?:\w+ ){0,2}(?:found|match|result)", re.I)
"""An empty search has answered, whatever it calls itself."""


def on_result(arrival: Arrival, result: Result, span: ToolSpan) -> Notices:
    if not span.failed or result.flagged or result.index == OWN_TEXT or span.result_chars > ERROR_CHARS:
        return ()
    # A failing test is the news that a shell was asked for. A bad call has a finding of its own.
    if _RUNS_CODE.search(span.name) or span.validation in ("invalid", "unknown_tool"):
        return ()
    if _SEARCHES.search(span.name) and _FOUND_NOTHING.search(result.text):
        return ()
    return [
        Notice(
            subject=span.name,
            step=span.step,
            message=f"A result of `{span.name}` says that it failed, but was sent as an ordinary result.",
            fix="Flag the result as an error where the API can, and handle the failure in the agent's code.",
            excerpt=result.text,
        )
    ]
