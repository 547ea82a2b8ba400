"""The rule: a score that rises with each result the agent already had, and fades with each new one."""

from collections import deque

from msgspec import Struct

from loop_guard.progress.marks import ABSENT, LAYOUT, RECEIPT, TROUBLED, VERSION, WAITING
from loop_guard.records import ToolSpan

LIMIT = 100.0
STRETCH = 10
"""This many new results show that the agent has moved on."""
MEMORY = 256
"""How many calls and answers a result is compared with, and how many faults are kept as evidence."""


class Rule(Struct, frozen=True, kw_only=True):
    """Points for each kind of known result. An agent is stuck at `LIMIT`."""

    repeat: float = 28
    """The same call and result, with nothing new in between."""
    same_error: float = 21
    """A known error, after other work or from another call."""
    same_answer: float = 18
    """A known result from another call, unless it is a receipt."""
    miss: float = 14
    """Another "not found", from a new call. Given back when the same tool next finds something."""
    recheck: float = 10
    """The same call and result, after other work."""
    short_recheck: float = 6
    """The same, when the result is a receipt: a clean status, a silent build."""
    fade: float = 0.97
    """What is left of the score after a new result that is no error."""
    waiting: float = 0.1
    """Scales a poll's points: once if it says that it waits, and once if time really passed."""
    slow_ms: float = 30_000
    ignored_nudge: float = 40
    """A result that a nudge was about, until the agent has had a stretch of progress."""


RULE = Rule()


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
    """How many new results the agent had had when this was last seen."""
    times: int = 1
    nudged_until: int = -1


class _Fault(Struct, gc=False):
    step: int
    tool: str
    verb: str
    seen: _Seen
    news: int
    refund: float


class _Step(Struct, gc=False):
    number: int = 0
    calls: int = 0
    """The sum of its calls' hashes, which is the same in any order."""
    tool: str = ""
    """One of its tools that is not marked as polling."""


class Progress:
    """One agent's progress since a person last spoke. Parallel calls share one step's points."""

    def __init__(self, rule: Rule = RULE) -> None:
        self._rule = rule
        self.reset()

    def reset(self) -> None:
        self._score = 0.0
        self._news = 0
        self._seen: dict[int, _Seen] = {}
        self._faults: deque[_Fault] = deque(maxlen=MEMORY)
        self._step, self._step_before = _Step(), _Step()
        self._waiting_step = self._slow_step = 0

    def observe(self, span: ToolSpan, polls: bool) -> int:
        """Takes the next result. Returns the earlier step that had it already, or 0."""
        step = span.step
        if step != self._step.number:
            self._step_before, self._step = self._step, _Step(step)
            # An agent that was only warned goes on, and must be able to recover.
            self._score = min(self._score, LIMIT)
        if len(span.mark) != LAYOUT.size or span.mark[0] != VERSION:
            self._advance(span, 0)
            return 0
        _, flags, call, pair, answer = LAYOUT.unpack(span.mark)
        self._step.calls += call
        if not polls:
            self._step.tool = span.name
        if polls or flags & WAITING:
            self._waiting_step = step
        if span.duration_ms >= self._rule.slow_ms:
            self._slow_step = step

        same_pair = self._seen.get(pair)
        same_answer = None if flags & RECEIPT else self._seen.get(answer)
        earlier = same_pair or same_answer
        first_step = earlier.first_step if earlier else step
        if earlier is None:
            self._advance(span, flags)
        elif first_step != step:
            self._charge(span, flags, same_pair, same_answer or earlier)
        self._remember(pair, step)
        if not flags & RECEIPT:
            self._remember(answer, step)
        return 0 if first_step == step else first_step

    def stuck(self, strict: bool) -> Stuck | None:
        if strict:
            step, before = self._step, self._step_before
            if not step.tool or step.calls != before.calls:
                return None
            reason = f"step {step.number} repeated the `{step.tool}` call of step {before.number}"
            return Stuck((step.number,), step.tool, reason)
        if self._score < LIMIT or not self._faults:
            return None
        faults = self._evidence()
        worst = max(reversed(faults), key=lambda fault: fault.seen.times)
        reason = f"`{worst.tool}` {worst.verb} {worst.seen.times} times from step {worst.seen.first_step}"
        return Stuck(tuple(dict.fromkeys(fault.step for fault in faults)), worst.tool, reason)

    def forgive(self) -> None:
        """After a nudge: a clean score for another course, and little room for the same one."""
        self._score = 0.0
        self._step_before = _Step()
        for fault in self._evidence():
            fault.seen.nudged_until = self._news + STRETCH

    def _evidence(self) -> list[_Fault]:
        """The latest faults, back to where the agent last had a stretch of real progress."""
        faults: list[_Fault] = []
        for fault in reversed(self._faults):
            if faults and faults[-1].news - fault.news > STRETCH:
                break
            faults.append(fault)
        return faults[::-1]

    def _advance(self, span: ToolSpan, flags: int) -> None:
        self._news += 1
        if self._score and not flags & TROUBLED:
            faults = self._faults
            while faults and faults[-1].refund and faults[-1].tool == span.name:
                self._score = max(0.0, self._score - faults.pop().refund)
            self._score *= self._rule.fade ** (1 / span.siblings)

    def _charge(self, span: ToolSpan, flags: int, pair: _Seen | None, answer: _Seen) -> None:
        rule = self._rule
        idle = pair is not None and pair.news == self._news
        missed = pair is None and flags & ABSENT
        if flags & TROUBLED:
            points, verb, seen = rule.miss if missed else rule.same_error, "gave the same error", answer
        elif pair:
            points = rule.short_recheck if flags & RECEIPT else rule.recheck
            verb, seen = "gave the same output", pair
        else:
            points, verb, seen = rule.same_answer, "gave different calls the same output", answer
        if idle:
            points = rule.repeat
        # A slow test that fails the same way after each edit is no poll.
        if idle or not flags & TROUBLED:
            since = min(seen.last_step + 1, span.step)
            points *= rule.waiting ** ((self._waiting_step >= since) + (self._slow_step >= since))
        if self._news <= seen.nudged_until:
            points = rule.ignored_nudge
        points /= span.siblings
        self._score += points
        self._faults.append(_Fault(span.step, span.name, verb, seen, self._news, points if missed else 0))

    def _remember(self, key: int, step: int) -> None:
        seen = self._seen.pop(key, None) or _Seen(step, step, self._news)
        seen.times += seen.last_step != step
        seen.last_step, seen.news = step, self._news
        self._seen[key] = seen
        if len(self._seen) > MEMORY:
            del self._seen[next(iter(self._seen))]
