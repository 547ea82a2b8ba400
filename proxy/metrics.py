"""Counts in plain integers, off the path of a call. Prometheus's objects are made only when it scrapes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from threading import Lock
from typing import TYPE_CHECKING, Literal, NamedTuple

from collector.imports import live_only
from loop_guard.budgets.ledger import Meter
from loop_guard.money import to_usd
from loop_guard.records import Event, Finding, ModelSpan, Record, RunOpened, ToolSpan

if TYPE_CHECKING:
    from prometheus_client import Metric

MAX_PROJECTS = 100
MAX_PAIRS = 300
"""Of a project and a model. Clients choose both names, so later ones are counted under `OTHER`."""
OTHER = "(other)"

_LABEL_CHARS = 100
_ADMISSION_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.25, 1, 10)
_CALL_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)

Labelled = Iterable[tuple[Sequence[str], float]]


class Family(NamedTuple):
    """One metric at the time of a scrape. Its name is without `loop_guard_` and a counter's `_total`."""

    kind: Literal["counter", "gauge"]
    name: str
    help: str
    labels: tuple[str, ...]
    values: Labelled


def single(kind: Literal["counter", "gauge"], name: str, help: str, value: float) -> Family:
    return Family(kind, name, help, (), [((), value)])


class Durations:
    """A histogram that one thread adds to."""

    def __init__(self, bounds_seconds: Sequence[float] = _ADMISSION_SECONDS) -> None:
        self.bounds = bounds_seconds
        self.counts = [0] * (len(bounds_seconds) + 1)
        self.seconds = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.seconds += seconds


class _Used:
    """By one model in one project."""

    def __init__(self) -> None:
        self.calls: dict[str, int] = {}
        self.input = self.output = self.cache_read = self.cache_write = self.reasoning = 0
        self.nusd = self.unpriced = self.estimated = 0


class Counts:
    """What the proxy has seen since it started. Imported runs and reported spans are not in it."""

    def __init__(self, known_projects: Iterable[str]) -> None:
        self.call_durations = Durations(_CALL_SECONDS)
        self._lock = Lock()
        self._projects = {name: name for name in known_projects}
        self._most_projects = len(self._projects) + MAX_PROJECTS
        self._used: dict[tuple[str, str], _Used] = {}
        self._runs: Counter[tuple[str]] = Counter()
        self._tools: Counter[tuple[str, str]] = Counter()
        self._events: Counter[tuple[str, str, str]] = Counter()
        self._findings: Counter[tuple[str, str]] = Counter()

    def add(self, records: Sequence[Record]) -> None:
        """The store's subscriber."""
        with self._lock:
            for record in live_only(records):
                if type(record) is ModelSpan:
                    self._add_call(record)
                elif type(record) is ToolSpan:
                    self._tools[self._project(record.project), "failed" if record.failed else "ok"] += 1
                elif type(record) is RunOpened:
                    self._runs[(self._project(record.project),)] += 1
                elif type(record) is Event:
                    self._events[self._project(record.project), record.kind, record.rule] += 1
                elif type(record) is Finding:
                    self._findings[self._project(record.project), record.rule] += 1

    def families(self, meters: Iterable[Meter]) -> list[Family]:
        with self._lock:
            made = (*self._usage(), *self._conduct(), *self._budgets(meters))
            return [family._replace(values=list(family.values)) for family in made]

    def _project(self, name: str) -> str:
        if name not in self._projects and len(self._projects) < self._most_projects:
            self._projects[name] = name
        return self._projects.get(name, OTHER)

    def _add_call(self, span: ModelSpan) -> None:
        used = self._used.get((span.project, span.model))
        if used is None:
            pair = self._project(span.project), span.model[:_LABEL_CHARS]
            if pair not in self._used and len(self._used) >= MAX_PAIRS:
                pair = pair[0], OTHER
            used = self._used.get(pair) or self._used.setdefault(pair, _Used())
        used.calls[span.outcome] = used.calls.get(span.outcome, 0) + 1
        used.input += span.input_tokens
        used.output += span.output_tokens
        used.cache_read += span.cache_read_tokens
        used.cache_write += span.cache_write_tokens
        used.reasoning += span.reasoning_tokens
        used.nusd += span.cost_nusd or 0
        used.unpriced += span.cost_nusd is None
        used.estimated += span.usage_estimated
        self.call_durations.add(span.duration_ms / 1000)

    def _usage(self) -> Iterator[Family]:
        pairs, labels = self._used.items(), ("project", "model")
        calls = [((*pair, outcome), count) for pair, used in pairs for outcome, count in used.calls.items()]
        yield Family("counter", "calls", "Calls sent upstream.", (*labels, "outcome"), calls)
        for field, name, help in (
            ("input", "input_tokens", "Input tokens, with cache reads and writes."),
            ("output", "output_tokens", "Output tokens, with reasoning."),
            ("cache_read", "cache_read_tokens", "Input tokens read from a cache."),
            ("cache_write", "cache_write_tokens", "Input tokens written to a cache."),
            ("reasoning", "reasoning_tokens", "Output tokens spent on reasoning."),
            ("unpriced", "unpriced_calls", "Calls of unknown cost."),
            ("estimated", "estimated_calls", "Calls whose usage is an estimate."),
        ):
            yield Family(
                "counter", name, help, labels, [(pair, getattr(used, field)) for pair, used in pairs]
            )
        costs = [(pair, to_usd(used.nusd)) for pair, used in pairs]
        yield Family("counter", "cost_usd", "What the calls of known cost have cost.", labels, costs)

    def _conduct(self) -> Iterator[Family]:
        by_rule, events = ("project", "rule"), self._events.items()
        stops = [((project, rule), count) for (project, kind, rule), count in events if kind == "stop"]
        yield Family("counter", "runs", "Runs opened.", ("project",), self._runs.items())
        yield Family(
            "counter", "tool_calls", "Tool results seen.", ("project", "outcome"), self._tools.items()
        )
        yield Family("counter", "stops", "Stops, by policy key or human.", by_rule, stops)
        yield Family("counter", "events", "Acts of guards and people.", ("project", "kind", "rule"), events)
        yield Family("counter", "findings", "Findings.", by_rule, self._findings.items())

    def _budgets(self, meters: Iterable[Meter]) -> Iterator[Family]:
        """What is left of several budgets does not add up, so those under `OTHER` are left out."""
        shown = [
            ((m.project, m.key), m) for m in meters if not m.project or self._project(m.project) != OTHER
        ]
        left = [(key, to_usd(max(0, m.limit_nusd - m.spent_nusd - m.held_nusd))) for key, m in shown]
        limits = [(key, to_usd(m.limit_nusd)) for key, m in shown]
        labels = "project", "budget"
        yield Family("gauge", "budget_left_usd", "Neither spent nor held, in this period.", labels, left)
        yield Family("gauge", "budget_limit_usd", "The ceiling.", labels, limits)


def exposition(families: Iterable[Family], histograms: Iterable[tuple[str, str, Durations]]) -> bytes:
    """With the process's own CPU, memory and files where the system tells them."""
    from prometheus_client import CollectorRegistry, ProcessCollector, core, generate_latest

    class Snapshot:
        def collect(self) -> Iterator["Metric"]:
            for kind, name, help, labels, values in families:
                make = core.CounterMetricFamily if kind == "counter" else core.GaugeMetricFamily
                metric = make(f"loop_guard_{name}", help, labels=labels)
                for names, value in values:
                    metric.add_metric(names, value)
                yield metric
            for name, help, durations in histograms:
                buckets = zip(
                    [*map(str, durations.bounds), "+Inf"], accumulate(durations.counts), strict=True
                )
                yield core.HistogramMetricFamily(f"loop_guard_{name}", help, list(buckets), durations.seconds)

    registry = CollectorRegistry()
    registry.register(Snapshot())
    ProcessCollector(registry=registry)
    return generate_latest(registry)
