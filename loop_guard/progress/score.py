"""The rule: a score that rises with each result the agent already had, and fades with each new one."""

from collections import deque
from typing import Literal

from msgspec import Struct

from loop_guard.progress.marks import LAYOUT, RECEIPT, TROUBLED, VERSION, WAITING
from loop_guard.records import ToolSpan


class Rule(Struct, frozen=True, kw_only=True):
    """A known result adds its weight, times how often it has come back, to the score."""

    limit: float = 10.0
    repeat: float = 1.0
    """The same call and result, with nothing new since the last time."""
    setback: float = 0.7
    """The same error, after other work or under other arguments."""
    recheck: float = 0.2
    """The same good result, after other work or under other arguments."""
    decay: float = 0.7
    """What is left of the score after a new result."""
    waiting: float = 0.02
    """The share of its weight that a poll has."""
    slow_ms: float = 30_000
    """A result that took this long is a poll."""
    most_recurrences: int = 10
    """The count stops here, so that a check made now and then in a long run never adds up."""


RULE = Rule()
MEMORY = 256
"""How many calls and answers an agent is compared with, and how many steps are kept as evidence."""

Kind = Literal["gave the same output", "gave the same error", "gave the same output to different calls"]


class Stuck(Struct, frozen=True):
    steps: tuple[int, ...]
    """The steps that brought nothing new."""
    tool: str
    reason: str
    """A clause that holds no content but tool names."""


class _Seen(Struct, gc=False):
    first_step: int
    last_step: int
    news: int
    """`Progress._news` when it was last seen."""
    times: int = 1


class _Fault(Struct, gc=False):
    step: int
    tool: str
    points: float
    kind: Kind
    seen: _Seen


class Progress:
    """One agent's progress since a person last spoke."""

    __slots__ = ("_calls", "_faults", "_last_calls", "_news", "_rule", "_score", "_seen", "_strict", "_tool")

    def __init__(self, rule: Rule = RULE) -> None:
        self._rule = rule
        self.reset()

    def reset(self) -> None:
        self._score = 0.0
        self._news = 0
        self._seen: dict[int, _Seen] = {}
        self._faults: deque[_Fault] = deque(maxlen=MEMORY)
        self._calls = self._last_calls = (0, 0)
        """A step, and the sum of its calls' hashes, which is the same in any order."""
        self._tool = ""
        self._strict = True

    def observe(self, span: ToolSpan, polls: bool) -> int:
        """Takes the next result. Returns the earlier step that had it already, or 0."""
        if span.step != self._calls[0]:
            self._last_calls, self._calls, self._strict = self._calls, (span.step, 0), False
        if len(span.mark) != LAYOUT.size or span.mark[0] != VERSION:
            self._advance(span)
            return 0
        _, flags, call, pair, answer = LAYOUT.unpack(span.mark)
        self._calls = (span.step, self._calls[1] + call)
        if not polls:
            self._tool, self._strict = span.name, True
        same_pair, same_answer = self._seen.get(pair), self._seen.get(answer)
        earlier = same_pair or (None if flags & RECEIPT else same_answer)
        if earlier is None:
            self._advance(span)
        elif earlier.last_step != span.step:
            self._charge(span, flags, polls, same_pair, same_answer or earlier)
        self._remember(pair, span.step)
        self._remember(answer, span.step)
        return earlier.first_step if earlier and earlier.first_step != span.step else 0

    def stuck(self, strict: bool) -> Stuck | None:
        if strict:
            (before, last_calls), (step, calls) = self._last_calls, self._calls
            if not self._strict or calls != last_calls or not calls:
                return None
            return Stuck(
                (step,), self._tool, f"step {step} repeated the `{self._tool}` call of step {before}"
            )
        if self._score < self._rule.limit:
            return None
        worst = max(reversed(self._faults), key=lambda fault: fault.seen.times)
        steps = tuple(dict.fromkeys(fault.step for fault in self._faults))
        reason = f"`{worst.tool}` {worst.kind} {worst.seen.times} times from step {worst.seen.first_step}"
        return Stuck(steps, worst.tool, reason)

    def forgive(self) -> None:
        """Leaves room to change course after a nudge."""
        self._score = 0.0
        self._strict = False

    def _advance(self, span: ToolSpan) -> None:
        self._news += 1
        self._score *= self._rule.decay ** (1 / span.siblings)
        if self._faults and self._score < self._rule.limit / 100:
            self._faults.clear()

    def _charge(self, span: ToolSpan, flags: int, polls: bool, pair: _Seen | None, answer: _Seen) -> None:
        rule = self._rule
        seen = pair or answer
        kind: Kind = "gave the same output" if pair else "gave the same output to different calls"
        weight = rule.recheck
        if flags & TROUBLED:
            kind, weight, seen = "gave the same error", rule.setback, answer
        points = weight * min(seen.times, rule.most_recurrences)
        if pair and pair.news == self._news:
            points = max(points, rule.repeat * min(pair.times, rule.most_recurrences))
        if polls or flags & WAITING or span.duration_ms >= rule.slow_ms:
            points *= rule.waiting
        self._score += points / span.siblings
        self._faults.append(_Fault(span.step, span.name, points, kind, seen))

    def _remember(self, key: int, step: int) -> None:
        seen = self._seen.pop(key, None) or _Seen(step, step, self._news)
        seen.times += seen.last_step != step
        seen.last_step, seen.news = step, self._news
        self._seen[key] = seen
        if len(self._seen) > MEMORY:
            del self._seen[next(iter(self._seen))]
