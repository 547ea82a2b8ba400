"""Turns notices into few records whose counts and costs still add up."""

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import NAME_CHARS, Notice
from loop_guard.records import Finding

MAX_SUBJECTS = 100
"""For one agent. Further subjects of a rule are folded into one with no name."""
HELD_BACK = 4
"""Repeats wait until they are more than one part in this many of those already written."""
EXACT_RESTS = 100
"""How many times an agent's rest writes all that waits. A chat of thousands of turns rests on each step."""


class _Fold:
    __slots__ = ("finding", "waiting", "written")

    def __init__(self) -> None:
        self.finding: Finding | None = None
        self.waiting = self.written = 0

    def write(self, arrival: Arrival) -> None:
        if self.finding:
            arrival.facts.append(self.finding)
            self.finding, self.waiting, self.written = None, 0, self.written + self.waiting


class Folds:
    """One agent's findings, by rule and subject."""

    def __init__(self) -> None:
        self._folds: dict[tuple[str, str], _Fold] = {}
        self._rests = 0

    def add(self, arrival: Arrival, rule: str, notice: Notice, step: int) -> None:
        subject = notice.subject[:NAME_CHARS]
        if (rule, subject) not in self._folds and len(self._folds) >= MAX_SUBJECTS:
            subject = ""
        fold = self._folds.get((rule, subject)) or self._folds.setdefault((rule, subject), _Fold())
        if fold.finding is None:
            run, where = arrival.run, (rule, notice.step or step, subject, notice.message, notice.fix)
            fold.finding = Finding(run.trace_id, run.project, arrival.at_us, *where, times=0)
        if not (notice.lasting and fold.waiting + fold.written):
            fold.finding.times += 1
        if notice.cost_nusd is not None:
            fold.finding.cost_nusd = (fold.finding.cost_nusd or 0) + notice.cost_nusd
        fold.waiting += 1
        if fold.waiting * HELD_BACK > fold.written:
            if fold.waiting == 1:  # one that waited could leave with a call whose keys are not its own
                fold.finding.excerpt = notice.excerpt
            fold.write(arrival)

    def rest(self, arrival: Arrival) -> None:
        self._rests += 1
        if self._rests <= EXACT_RESTS:
            for fold in self._folds.values():
                fold.write(arrival)
