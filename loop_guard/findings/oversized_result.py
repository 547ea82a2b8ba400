"""One result is very large. Each step that carries it adds to the cost."""

from msgspec import Struct
from msgspec.structs import replace

from loop_guard.arrival import Arrival, Result
from loop_guard.findings.notice import Notice, Notices, resent_nusd, uncached_nusd
from loop_guard.records import ToolSpan
from loop_guard.settle import Settled

FOLLOWED = 32


class _Carried(Struct):
    notice: Notice
    key: bytes
    place: int
    tokens: int
    sent: bool = False

    def is_in(self, keys: list[bytes], input_tokens: int) -> bool:
        if keys[self.place : self.place + 1] != [self.key]:
            if self.key not in keys:
                return False
            self.place = keys.index(self.key)
        # A provider can clear old results by itself, which only its count shows. Ours is an estimate.
        return self.tokens < 2 * input_tokens


def on_result(arrival: Arrival, result: Result, span: ToolSpan) -> Notices:
    if span.sent_chars < arrival.policy.oversized_result_chars:
        return ()
    notice = Notice(
        subject=span.name,
        step=span.step,
        message=f"`{span.name}` returned {span.sent_chars:,} characters "
        f"(about {span.result_tokens:,} tokens), which every later step sends again.",
        fix="Make the tool filter or page its output, or set max_tool_result_chars.",
    )
    carried: list[_Carried] = arrival.agent.notes.setdefault(__name__, [])
    if len(carried) < FOLLOWED:
        place = arrival.place_of(result.entry)
        carried.append(_Carried(replace(notice, lasting=True), span.result_key, place, span.result_tokens))
    return [notice]


def on_step(arrival: Arrival, settled: Settled) -> Notices:
    carried: list[_Carried] | None = arrival.agent.notes.get(__name__)
    if not carried:
        return ()
    span, notices = settled.span, []
    carried[:] = [result for result in carried if result.is_in(arrival.keys, span.input_tokens)]
    old_tokens = 0
    for result in carried if span.cost_nusd is not None else ():
        if result.sent:  # the cache's cheap tokens are shared out once
            before = resent_nusd(span, old_tokens) or 0
            old_tokens += result.tokens
            cost = (resent_nusd(span, old_tokens) or 0) - before
        else:
            result.sent, cost = True, uncached_nusd(span, result.tokens)
        notices.append(replace(result.notice, cost_nusd=cost))
    return notices
