"""Judges a call against the money: prices its worst case and holds that on every budget, or on none."""

from loop_guard.arrival import Arrival, Hold
from loop_guard.budgets.holds import LONGEST_REPLY_TOKENS, Quote, plan
from loop_guard.budgets.ledger import TOTAL, Ledger, Meter
from loop_guard.budgets.worst_case import Unpriced, WorstCases
from loop_guard.config.schema import Policy, Total
from loop_guard.guards.verdict import Verdict
from loop_guard.money import to_nusd
from loop_guard.prices import unpriced_hint
from loop_guard.runs import Run

MAX_MODELS_REMEMBERED = 1024
UNLIMITED_REPLY_TOKENS = 16_000
"""Held for a compaction, which takes no output limit."""
LOST_REPLY_TOKENS = 128_000
"""A request with no limit holds a whole context window, which would let one crash empty a budget."""


def project_meters(ledger: Ledger, policy: Policy, run: Run, now_us: int) -> list[Meter]:
    meters = ledger.meters(run.project, policy, now_us)
    if policy.run_budget_usd is not None:
        limit = to_nusd(policy.run_budget_usd) + run.granted_nusd
        meters.insert(0, Meter(run.project, "run_budget_usd", limit, run.spent_nusd, run.held_nusd))
    return meters


def cost_if_lost(arrival: Arrival, hold: Hold) -> tuple[int, int | None]:
    """Output tokens and money to charge if we die before the call has ended."""
    request, price = arrival.request, arrival.price
    if price is None or not hold.nusd:
        return 0, price.worst_case(arrival.input_tokens, "")[0] if price else None
    tokens = min(hold.output_tokens, request.output_limit or LOST_REPLY_TOKENS)
    if tokens == hold.output_tokens:
        return tokens, hold.nusd
    token_nusd = price.worst_case(arrival.input_tokens, request.cache_write, arrival.media)[1]
    return tokens, hold.nusd - int((hold.output_tokens - tokens) * token_nusd * request.choices)


class Budgets:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self._worst_cases = WorstCases()
        self._own_maximum: dict[tuple[str, str], int] = {}
        """By upstream and model: a limit at or above this changes nothing, or is rejected."""

    def meters(self, arrival: Arrival, total: Total) -> tuple[list[Meter], list[Meter]]:
        """Those that are enforced, and those that are only observed. `[total]` is no project's to waive."""
        own = project_meters(self.ledger, arrival.policy, arrival.run, arrival.at_us)
        shared = self.ledger.meters(TOTAL, total, arrival.at_us)
        return (own + shared, []) if arrival.policy.mode == "enforce" else (shared, own)

    def judge(self, arrival: Arrival, meters: list[Meter]) -> Hold | Verdict:
        request, policy, price = arrival.request, arrival.policy, arrival.price
        if meters and (refusal := _cannot_price(arrival, meters[0].key)):
            return refusal
        if arrival.incoming.kind in ("unread", "unmetered"):
            return Hold()
        own = self._own_maximum.get((arrival.incoming.upstream_name, request.model))
        window = (price and price.context_window) or LONGEST_REPLY_TOKENS
        # The client's own limit comes before `own`, since a beta header can raise a model's maximum.
        longest = request.output_limit or min(window, own or window)
        most = 0 if request.kind == "embed" else min(longest, LONGEST_REPLY_TOKENS)
        can_limit = request.kind == "generate" or request.output_limit is not None
        cap = policy.max_output_tokens if policy.mode == "enforce" and can_limit else None
        capped = most if cap is None else min(most, max(cap, request.least_output_limit))
        hold = Hold()
        if meters and price:
            # An embedding request is many inputs, and each has the whole window.
            input_tokens = (
                arrival.input_tokens
                if request.kind == "embed"
                else min(arrival.input_tokens, max(window, LONGEST_REPLY_TOKENS))
            )
            worst = self._worst_cases.of(arrival, price, input_tokens)
            if isinstance(worst, Unpriced):
                return unpriced(meters[0].key, arrival.incoming.upstream_name, worst.model)
            input_nusd, tools_nusd, token_nusd = worst
            quote = Quote(
                input_nusd=input_nusd + tools_nusd,
                tools_nusd=tools_nusd,
                token_nusd=token_nusd * request.choices,
                most_tokens=capped if can_limit else min(most, UNLIMITED_REPLY_TOKENS),
                least_tokens=request.least_output_limit if can_limit else UNLIMITED_REPLY_TOKENS,
                thinking_tokens=request.thinking_budget,
            )
            stop = arrival.run.stop
            planned = plan(quote, meters, stop.needed_nusd if stop else 0)
            if isinstance(planned, Verdict):
                return planned
            hold = planned
        if hold.output_limit is None and capped < most:
            hold.output_limit, hold.set_by = capped, "max_output_tokens"
        return hold

    def take(self, arrival: Arrival, hold: Hold) -> None:
        arrival.hold = hold
        self._move(arrival, hold, 1)

    def release(self, arrival: Arrival) -> None:
        if arrival.hold:
            self._move(arrival, arrival.hold, -1)
            arrival.hold = None

    def learn_maximum(self, arrival: Arrival, tokens: int) -> None:
        if len(self._own_maximum) >= MAX_MODELS_REMEMBERED:
            self._own_maximum.clear()
        self._own_maximum[arrival.incoming.upstream_name, arrival.request.model] = tokens

    def doubt_maximum(self, arrival: Arrival, output_tokens: int) -> None:
        """A longer reply proves it wrong."""
        if self._own_maximum:
            model = arrival.incoming.upstream_name, arrival.request.model
            if output_tokens > self._own_maximum.get(model, output_tokens) * arrival.request.choices:
                del self._own_maximum[model]

    def _move(self, arrival: Arrival, hold: Hold, sign: int) -> None:
        run = arrival.run
        run.in_flight += sign
        run.held_tokens += sign * arrival.input_tokens
        if hold.nusd:
            run.held_nusd += sign * hold.nusd
            self.ledger.hold(run.project, sign * hold.nusd)


def _cannot_price(arrival: Arrival, rule: str) -> Verdict | None:
    incoming = arrival.incoming
    if incoming.kind == "unmetered":
        parts = f"/{incoming.path.strip('/').replace(':', '/')}/"
        if incoming.upstream.free or any(
            f"/{n.strip('/')}/" in parts for n in arrival.policy.allow_unmetered
        ):
            return None
        name = incoming.path.rstrip("/").replace(":", "/").rpartition("/")[2]
        return Verdict(
            rule=rule,
            message=f"{incoming.path} may be billed and cannot be priced, so it could pass {rule}.",
            remedy=f'To let it through uncounted, add allow_unmetered = ["{name}"] to the project.',
        )
    if incoming.kind == "unread" and not incoming.upstream.free:
        return Verdict(
            rule=rule,
            message=f"The request cannot be read ({incoming.problem}), so it cannot be held to {rule}.",
            remedy="Send a valid request.",
        )
    if arrival.price is None and not incoming.upstream.free:
        return unpriced(rule, incoming.upstream_name, arrival.model)
    return None


def unpriced(rule: str, upstream_name: str, model: str) -> Verdict:
    return Verdict(
        rule=rule,
        message=f'The model "{model}" has no price, so it cannot be held to {rule}.',
        remedy=unpriced_hint(upstream_name, model),
        subject=model,
    )
