"""How much a call must hold so that no budget can be passed, and how long its reply may then be."""

from datetime import UTC, datetime

from msgspec import Struct

from loop_guard.arrival import Hold
from loop_guard.budgets.ledger import TOTAL, Meter
from loop_guard.guards.verdict import Verdict
from loop_guard.money import dollars

SHARE = 0.25
"""Of what is free, for a call that starts while others hold money."""
FLOOR_TOKENS = 16_000
"""Sharing never limits a reply to less than this: the call waits instead."""
LEAST_TOKENS = 256
"""A budget that cannot pay for this much output is used up."""
LONGEST_REPLY_TOKENS = 1_000_000
"""Assumed of a model whose own maximum and context window are both unknown."""


class Quote(Struct, kw_only=True, gc=False):
    input_nusd: int
    """With all else that no output limit lowers, such as `tools_nusd`."""
    tools_nusd: int = 0
    """For the provider's tools."""
    token_nusd: float
    """For one more token of output limit, over all choices."""
    most_tokens: int
    """How long the reply could be if we left the request alone."""
    least_tokens: int = 1
    """The lowest limit that the API takes."""
    thinking_tokens: int = 0

    def cost(self, tokens: int) -> int:
        return self.input_nusd - int(-tokens * self.token_nusd // 1)

    def affordable(self, nusd: float) -> int:
        if nusd < self.input_nusd:
            return -1
        return int((nusd - self.input_nusd) / self.token_nusd) if self.token_nusd else self.most_tokens


def plan(quote: Quote, meters: list[Meter], stopped_needing_nusd: int = 0) -> Hold | Verdict:
    """`stopped_needing_nusd` keeps a run stopped until the call that was refused would fit."""
    whole = quote.cost(quote.most_tokens)
    for meter in meters:
        if whole > (meter.limit_nusd - meter.spent_nusd - meter.held_nusd) * SHARE or stopped_needing_nusd:
            return _ration(quote, meters, stopped_needing_nusd)
    return Hold(whole, quote.most_tokens)


def _ration(quote: Quote, meters: list[Meter], stopped_needing_nusd: int) -> Hold | Verdict:
    least = min(quote.most_tokens, quote.least_tokens + LEAST_TOKENS - 1)
    needed = max(quote.cost(least), stopped_needing_nusd)
    tightest, free, shared = meters[0], meters[0].limit_nusd, False
    for meter in meters:
        left = meter.limit_nusd - meter.spent_nusd
        if left < needed:
            return _used_up(meter, needed, quote.tools_nusd)
        if left - meter.held_nusd <= free:
            tightest, free = meter, left - meter.held_nusd
        shared |= meter.held_nusd > 0

    tokens = min(quote.most_tokens, quote.affordable(free))
    if shared:
        floor = min(quote.most_tokens, FLOOR_TOKENS + quote.thinking_tokens)
        alone = min(quote.affordable(meter.limit_nusd - meter.spent_nusd) for meter in meters)
        if tokens < min(floor, alone):
            message = f"Calls in flight hold {dollars(tightest.held_nusd)} of {_name(tightest)}."
            return Verdict(rule=tightest.key, action="wait", message=message)
        for meter in meters:
            if meter.held_nusd:
                share = (meter.limit_nusd - meter.spent_nusd - meter.held_nusd) * SHARE
                if max(floor, quote.affordable(share)) < tokens:
                    tightest, tokens = meter, max(floor, quote.affordable(share))
    if tokens >= quote.most_tokens:
        return Hold(quote.cost(tokens), tokens)
    return Hold(quote.cost(tokens), tokens, tokens, tightest.key)


def _name(meter: Meter) -> str:
    return f"{meter.key} in [total]" if meter.project == TOTAL else meter.key


def _used_up(meter: Meter, needed_nusd: int, tools_nusd: int) -> Verdict:
    tools = f" The provider's tools that it offers count for {dollars(tools_nusd)}." if tools_nusd else ""
    who = "All projects have" if meter.project == TOTAL else "The project has"
    remedy = f"Raise {_name(meter)}, or "
    if meter.resets_us:
        remedy += (
            f"wait until {datetime.fromtimestamp(meter.resets_us // 1_000_000, UTC):%Y-%m-%d %H:%M} UTC."
        )
    else:
        who = "The run has"
        remedy += "resume the run with more money (`loop-guard resume RUN --budget USD`)."
    return Verdict(
        rule=meter.key,
        message=f"{who} spent {dollars(meter.spent_nusd)} of the {dollars(meter.limit_nusd)} that "
        f"{_name(meter)} allows, and the next call could cost {dollars(needed_nusd)}.{tools}",
        remedy=remedy,
        needed_nusd=needed_nusd,
    )
