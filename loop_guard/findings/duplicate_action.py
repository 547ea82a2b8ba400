"""A tool that changes things is called again, with the same arguments, after a success or a timeout."""

import re
from functools import lru_cache
from typing import Literal

from loop_guard.arrival import Arrival, Result
from loop_guard.findings.notice import Notice, Notices, call_share_nusd
from loop_guard.grouping.agents import HANDOFF_PREFIX
from loop_guard.progress.marks import LAYOUT, TROUBLED
from loop_guard.records import ToolSpan
from loop_guard.settle import Settled

REMEMBERED = 64
ERROR_CHARS, STATUS_CHARS = 1000, 40
"""How long a result may be and still mean, by "timeout", that the call had one."""
_ADDS = re.compile(
    "send|create|book|reserve|post|publish|pay|payment|charge|refund|transfer|purchase|buy|place|submit"
    "|insert|append|add|invite|schedule|deposit|withdraw"
)
_SETS = re.compile("update|modify|delete|remove|cancel")
_LOOKS = re.compile(
    "get|list|read|search|find|fetch|check|lookup|query|view|show|status|details|history|describe"
    "|calculate|count|validate|preview|keys|input|numbers|retrieve|poll|wait|await|inspect|verify|download"
    "|look|browse|exists"
)
_LOOKS_IF_FIRST = re.compile("load|track|watch|monitor|estimate|quote|review|summari[sz]e|is|has|can")
"""Later in a name these are nouns: `create_quote` acts, and `quote_transfer` does not."""
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIMEOUT = re.compile(r"timed.out|timeout|deadline.exceeded", re.IGNORECASE)

Done = dict[tuple[str, int], tuple[int, bool]]
"""By tool and hash of its arguments: the step, and whether the call timed out."""


@lru_cache(maxsize=1024)
def _effect(tool: str) -> Literal["", "adds", "sets"]:
    """Told from the name. `add` is arithmetic, `send_keys` types, and `submit` often asks to be repeated."""
    words = [word.lower() for word in _WORD.findall(tool.rpartition("__")[2])]
    if any(map(_LOOKS.fullmatch, words)) or tool in ("add", "submit") or tool.startswith(HANDOFF_PREFIX):
        return ""
    if words and _LOOKS_IF_FIRST.fullmatch(words[0]):
        return ""
    if any(map(_SETS.fullmatch, words)):
        return "sets"
    return "adds" if any(map(_ADDS.fullmatch, words)) else ""


def on_result(arrival: Arrival, result: Result, span: ToolSpan) -> Notices:
    effect = _effect(span.name)
    if not effect or result.call is None or arrival.policy.polls(span.name):
        return ()
    troubled = LAYOUT.unpack(span.mark)[1] & TROUBLED
    timed_out = len(result.text) < (ERROR_CHARS if troubled else STATUS_CHARS) and bool(
        _TIMEOUT.search(result.text)
    )
    if troubled and not timed_out:
        return ()
    done: Done = arrival.agent.notes.setdefault(__name__, {})
    if effect == "sets":  # it may have undone an earlier action, which is then rightly taken again
        done.clear()
    done[span.name, hash(result.call.arguments)] = span.step, timed_out
    if len(done) > REMEMBERED:
        del done[next(iter(done))]
    return ()


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    done: Done | None = arrival.agent.notes.get(__name__)
    if not done or not settled.reply or not arrival.tip:
        return ()
    if arrival.new_turn or arrival.tip.continued:  # a person may ask for it again, or the client rewound
        done.clear()
    notices = []
    for call in settled.reply.message.calls:
        step, timed_out = done.get((call.name, hash(call.arguments)), (0, False))
        # Any call in between may have changed what a `sets` tool had set.
        if step and (_effect(call.name) == "adds" or step == arrival.tip.span.step):
            outcome = "timed out, and may have taken effect" if timed_out else "succeeded"
            notices.append(
                Notice(
                    subject=call.name,
                    message=f"`{call.name}` repeats its call of step {step}, which {outcome}.",
                    fix="Check whether it took effect twice, and give the tool an idempotency key.",
                    excerpt=call.arguments,
                    cost_nusd=call_share_nusd(settled.span),
                )
            )
    return notices
