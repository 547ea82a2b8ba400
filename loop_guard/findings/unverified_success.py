"""The agent ends its work by claiming success, right after a tool call failed."""

import re

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import Notice, Notices
from loop_guard.settle import Settled

READ_CHARS = 4000
_CLAIM = re.compile(
    r"""\bsuccessfully\b | \A\W{0,4}(?:all\ )?(?:done|fixed|success)\b
    | \b(?:ha(?:s|ve)\ been|i['\u2019]ve|i\ have|is|are|was|were)\ (?:now\ )?
      (?:fixed|resolved|completed?|done|sent|created|updated|booked|cancell?ed|deleted|saved|deployed
        |processed|scheduled|refunded|issued|added|applied)\b
    | \btests?\ (?:now\ |are\ |all\ ){0,2}pass""",
    re.VERBOSE,
)
_ADMISSION = re.compile(
    r"""\b(?:error|fail|unable|cannot|sorry|apolog|unfortunately|however|problem|trouble|instead|already
        |(?:an|technical)\ issue|timed\ out|(?:not|but)\b) | n['\u2019]t\b""",
    re.VERBOSE,
)


def on_rest(arrival: Arrival, settled: Settled | None) -> Notices:
    tip, failures = arrival.tip, arrival.agent.failures
    if not failures or not tip or not settled or not settled.reply or arrival.new_turn:
        return ()
    failed = next((tool for tool, steps in failures.items() if steps[-1] == tip.span.step), None)
    message = settled.reply.message
    said = " ".join([message.text, *(call.arguments for call in message.calls)]).strip()[:READ_CHARS]
    if failed is None or not _CLAIM.search(said.lower()) or _ADMISSION.search(said.lower()):
        return ()
    return [
        Notice(
            subject=failed,
            message=f"The agent claimed success right after `{failed}` failed at step {tip.span.step}.",
            fix="Check the outcome yourself, and tell the agent to report a call that failed.",
            excerpt=said,
        )
    ]
