"""Definitions of tools that are never called make up much of what an agent sends."""

import re
from functools import lru_cache

from msgspec import Struct, json

from loop_guard.arrival import Arrival
from loop_guard.estimate import text_tokens
from loop_guard.findings.notice import Notice, Notices, resent_nusd
from loop_guard.settle import Settled
from loop_guard.toolsets import Toolset

LEAST_STEPS = 10
LEAST_TOKENS = 5_000
LEAST_SHARE = 0.25
"""Of all input. Every agent has some tools that one task does not need."""
NAMED = 5
_DEFERRED = re.compile(rb'"defer_loading": ?true')


class _Sent(Struct):
    """Steps with one list of tools whose cost has not been told yet."""

    toolset: Toolset
    tokens: dict[str, int]
    total_tokens: int
    steps: int = 0
    input_tokens: int = 0
    cost_nusd: int | None = 0
    """Of all the definitions."""
    told: bool = False


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    toolset, span = arrival.toolset, settled.span
    if toolset is None or len(toolset.body) < 4 * LEAST_TOKENS:
        return ()
    sent: _Sent | None = arrival.agent.notes.get(__name__)
    if sent is None or sent.toolset.key != toolset.key:
        tokens = _tokens(toolset)
        if sum(tokens.values()) > span.input_tokens * 1.5 or _DEFERRED.search(arrival.request.tools):
            tokens = {}  # the provider loads definitions on demand, and bills only those
        sent = arrival.agent.notes[__name__] = _Sent(toolset, tokens, sum(tokens.values()))
    cost = resent_nusd(span, sent.total_tokens)
    sent.cost_nusd = None if cost is None or sent.cost_nusd is None else sent.cost_nusd + cost
    sent.steps += 1
    sent.input_tokens += span.input_tokens
    return ()


def on_rest(arrival: Arrival, settled: Settled | None) -> Notices:
    sent: _Sent | None = arrival.agent.notes.get(__name__)
    if sent is None or sent.steps < (1 if sent.told else LEAST_STEPS):
        return ()
    used = {*arrival.run.tools_used, *(call.name for call in (settled.span.calls if settled else ()))}
    used |= {name for name, spec in sent.toolset.specs.items() if spec.name in used}
    unused = sorted(sent.tokens.keys() - used, key=lambda name: (-sent.tokens[name], name))
    tokens = sum(sent.tokens[name] for name in unused)
    if tokens < LEAST_TOKENS or tokens * sent.steps < sent.input_tokens * LEAST_SHARE:
        return ()
    notice = Notice(
        message=f"{len(unused)} of {len(sent.tokens)} tools were not called. Their definitions add about "
        f"{tokens:,} tokens to every step. The largest: {', '.join(f'`{name}`' for name in unused[:NAMED])}.",
        fix="Offer only the tools that the task needs, or load definitions on demand.",
        cost_nusd=None if sent.cost_nusd is None else sent.cost_nusd * tokens // sent.total_tokens,
        lasting=True,
    )
    sent.steps, sent.input_tokens, sent.cost_nusd, sent.told = 0, 0, 0, True
    return [notice]


@lru_cache(maxsize=32)
def _tokens(toolset: Toolset) -> dict[str, int]:
    return {name: text_tokens(json.encode(spec).decode()) for name, spec in toolset.specs.items()}
