"""The prompt cache was lost to a change in the prefix, or a long, stable prefix is never cached.

A change alone is no finding: the provider's usage must show that cached input was paid for again.
"""

from loop_guard.arrival import Arrival
from loop_guard.calls import OWN_TEXT, Usage
from loop_guard.estimate import text_tokens
from loop_guard.findings.new_text import Part, Samples, parts_of, take_samples
from loop_guard.findings.notice import Notice, Notices, uncached_nusd
from loop_guard.findings.prefix_change import OPENING_ENTRIES, find_change, take_prints
from loop_guard.prices import Price
from loop_guard.records import ModelSpan
from loop_guard.settle import Settled

CACHEABLE_TOKENS = 1024
"""Providers cache nothing shorter."""
LONG_TOKENS = 10_000
UNCACHED_STEPS = 3
LIFE_US = {"1h": 3600 * 10**6, "5m": 300 * 10**6, "": 300 * 10**6}
LEAST_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN = 2, 5
_FIXES = {
    "tools": "Send the same tools in the same order on every step.",
    "system prompt": "Move what changes, such as the time, from the system prompt to the newest message.",
    "history": "Only append to the history, and trim it seldom and in large batches.",
}


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    span, agent, tip = settled.span, arrival.agent, arrival.tip
    if span.input_tokens < CACHEABLE_TOKENS:
        agent.notes.pop(__name__, None)
        return ()
    before = agent.tips[-1].span if agent.tips else span
    same_setting = span.system_key == before.system_key and span.tools_key == before.tools_key
    prints, samples = agent.notes.get(__name__) or ({}, {})
    if not prints or not same_setting or arrival.keep < min(OPENING_ENTRIES, len(agent.keys)):
        agent.notes[__name__] = take_prints(arrival), take_samples(arrival)
    if tip is None or tip.span is not before or not (settled.reply and settled.reply.usage):
        return ()
    if same_setting and arrival.keep == tip.length:
        return () if span.cache_read_tokens else _never_cached(arrival, before, span)
    if arrival.compacted or not _could_hit(arrival, before, span):
        return ()
    change = find_change(arrival, before, prints)
    lost = _lost_tokens(arrival, before, span, change.first_entry, samples) if change else 0
    if change is None or lost < CACHEABLE_TOKENS:
        return ()
    cost = None
    if arrival.price and span.cost_nusd is not None:
        cost = max(0, uncached_nusd(span, lost) - _read_nusd(arrival.price, span, lost))
    return [
        Notice(
            subject=change.subject,
            message=f"About {lost:,} tokens missed the cache because the prompt changed in {change.where}.",
            fix=_FIXES[change.subject],
            excerpt=change.excerpt,
            cost_nusd=cost,
        )
    ]


def _could_hit(arrival: Arrival, before: ModelSpan, span: ModelSpan) -> bool:
    return (
        (span.model, span.upstream) == (before.model, before.upstream)
        and span.at_us - before.at_us < LIFE_US[arrival.request.cache_write]
        # This reply has usage. If it is marked too, it is the rate that is guessed, and not the tokens.
        and (span.usage_estimated or not before.usage_estimated)
    )


def _must_ask(price: Price) -> bool:
    """The model caches only what a request marks. Such a write has a rate of its own."""
    return price.bands[0].cache_write > price.bands[0].input and not price.writes_unasked


def _read_nusd(price: Price, span: ModelSpan, tokens: int) -> int:
    whole = price.cost(Usage(span.input_tokens, cache_read_tokens=span.input_tokens))
    return whole.cache_read_nusd * tokens // span.input_tokens


def _lost_tokens(
    arrival: Arrival, before: ModelSpan, span: ModelSpan, first_entry: int, samples: Samples
) -> int:
    price, cached = arrival.price, before.cache_read_tokens + before.cache_write_tokens
    by_itself = price and price.bands[0].cache_read < price.bands[0].input and not _must_ask(price)
    if not arrival.request.cache_write and (cached or by_itself):
        cached = before.input_tokens
    if cached - span.cache_read_tokens < CACHEABLE_TOKENS:
        return 0
    outside, entries = parts_of(arrival, before, samples)
    lost = min(cached, _resent_tokens(arrival, span, [outside, *entries])) - span.cache_read_tokens
    if first_entry >= 0:  # a change is not to blame for what stands before it
        after = sum(part.size_bytes - part.new_bytes for part in entries[first_entry:])
        lost = min(lost, after // LEAST_BYTES_PER_TOKEN)
    return lost


def _resent_tokens(arrival: Arrival, span: ModelSpan, parts: list[Part]) -> int:
    """The provider's count, less the end of the request and the share of the rest that is new."""
    history = arrival.history
    said = (history.message(entry).text for entry in range(arrival.echo.stop, len(history.keys)))
    results = (result.span for result in arrival.results if result.span and result.index != OWN_TEXT)
    tokens = span.input_tokens - sum(map(text_tokens, said)) - sum(result.result_tokens for result in results)
    size, new = sum(part.size_bytes for part in parts), sum(part.new_bytes for part in parts)
    # Images take many bytes and few tokens, which makes the share of new text look small.
    return tokens - max(tokens * new // (size or 1), new // MOST_BYTES_PER_TOKEN)


def _never_cached(arrival: Arrival, before: ModelSpan, span: ModelSpan) -> Notices:
    """Only where the client has to ask. Where caching is automatic, it has nothing to put right."""
    price, tips = arrival.price, arrival.agent.tips
    if before.input_tokens < LONG_TOKENS or arrival.request.cache_write or not price or not _must_ask(price):
        return ()
    recent = [span, *(tips[-back].span for back in range(1, min(UNCACHED_STEPS, len(tips)) + 1))]
    if len(recent) <= UNCACHED_STEPS or any(s.cache_read_tokens or s.cache_write_tokens for s in recent):
        return ()
    if not _could_hit(arrival, before, span):
        return ()
    stable = min(before.input_tokens, span.input_tokens)
    added = span.input_tokens - stable
    cached = price.cost(Usage(span.input_tokens, cache_read_tokens=stable, cache_write_tokens=added))
    saving = span.input_nusd - cached.cache_read_nusd - cached.cache_write_nusd
    return [
        Notice(
            subject="never cached",
            message=f"A stable prefix of {stable:,} tokens is sent at the full price, and no request asks to "
            "cache it.",
            fix="Mark the end of the prompt for caching, with `cache_control`.",
            cost_nusd=None if span.cost_nusd is None else max(0, saving),
            lasting=True,
        )
    ]
