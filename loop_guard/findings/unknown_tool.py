"""The model calls a tool that the request did not offer."""

from difflib import get_close_matches

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import NAME_CHARS, Notice, Notices, call_share_nusd
from loop_guard.settle import Settled

MOST_NAMED = 8
"""Of one reply's calls, since each is compared with every tool on offer."""


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    notices: list[Notice] = []
    for call in settled.span.calls:
        if call.validation == "unknown_tool" and arrival.toolset:
            name, offered = call.name[:NAME_CHARS], arrival.toolset.specs
            nearest = get_close_matches(name, offered, 1, 0.4) if len(notices) < MOST_NAMED else []
            hint = f" The nearest on offer is `{nearest[0]}`." if nearest else ""
            notices.append(
                Notice(
                    subject=name,
                    message=f"The model called `{name}`, which was not offered.{hint}",
                    fix="Offer the tool, or take its name out of the prompt and the history.",
                    cost_nusd=call_share_nusd(settled.span),
                )
            )
    return notices
