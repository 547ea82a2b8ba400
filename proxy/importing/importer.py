"""Turns rows into runs, hands them on in batches, and keeps count."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_128_hexdigest

from collector import imports, portable
from collector.clock import now_us
from collector.summary import RunRow
from collector.tally import Tally
from loop_guard.config.schema import Config, project_name
from loop_guard.grouping.search import Caller
from loop_guard.prices import PriceBook
from loop_guard.records import Content, ModelSpan, Record, ReportedSpan
from proxy.importing.replay import Replay, observing
from proxy.importing.rows import Row
from proxy.importing.transcripts import read_transcript
from proxy.wire.jsontext import canonical

DEFAULT_PROJECT = "imported"
BATCH_BYTES = 2 << 20
_RECORD_BYTES = 300

Sink = Callable[[Sequence[list[Record]]], list[bool]]
"""Stores whole runs, and says of each whether it was new."""


@dataclass
class Summary:
    runs: int = 0
    steps: int = 0
    estimated_calls: int = 0
    cost_nusd: int | None = None
    known_runs: int = 0
    bad_rows: int = 0
    projects: set[str] = field(default_factory=set)
    unpriced_models: Counter[str] = field(default_factory=Counter)

    def add(self, run: list[Record]) -> None:
        self.runs += 1
        self.projects.add(run[0].project)
        tally = Tally(RunRow(run[0].trace_id, run[0].project, 0, 0, 0, 0))
        for seq, record in enumerate(run):
            tally.add(seq, record)
        self.steps += tally.row.steps
        self.estimated_calls += tally.row.estimated_calls
        if tally.row.cost_nusd is not None:
            self.cost_nusd = (self.cost_nusd or 0) + tally.row.cost_nusd
        calls: list[ModelSpan | ReportedSpan] = [
            *(span for span in run if isinstance(span, ModelSpan) and span.kind != "unmetered"),
            *(span for span in run if isinstance(span, ReportedSpan) and span.counted),
        ]
        self.unpriced_models.update(call.model for call in calls if call.cost_nusd is None)


class Importer:
    def __init__(self, config: Config, prices: PriceBook, project: str = "", model: str = "") -> None:
        """With no `project`, an exported run keeps its own. `model` is for transcripts that name none."""
        self._project, self._model = project and project_name(project), model
        self._config, self._prices = observing(config, self._project or DEFAULT_PROJECT), prices
        self._copies: Counter[str] = Counter()

    def take(self, rows: Iterable[Row], sink: Sink, complain: Callable[[str], None]) -> Summary:
        summary, batch, size = Summary(), list[list[Record]](), 0
        for row in rows:
            try:
                run = self._run_of(row)
            except ValueError as error:
                summary.bad_rows += 1
                complain(f"{row.place}: {error}")
                continue
            batch.append(run)
            size += sum(_RECORD_BYTES + (len(r.body) if isinstance(r, Content) else 0) for r in run)
            if size >= BATCH_BYTES:
                _send(batch, sink, summary)
                batch, size = [], 0
        if batch:
            _send(batch, sink, summary)
        return summary

    def _run_of(self, row: Row) -> list[Record]:
        if row.problem:
            raise ValueError(row.problem)
        match row.value:
            case {"messages": _}:
                pass
            case {"trace_id": _, "records": records}:
                return imports.set_apart(portable.from_json(records), self._project)
            case {"trace_id": _}:
                raise ValueError("it has no `records`. Import takes what `export runs` writes as JSON Lines")
        return imports.set_apart(self._replayed(row.value), "")

    def _replayed(self, row: Any) -> list[Record]:
        transcript = read_transcript(row)
        # The same row always makes the same run, and two equal rows of one file make two.
        digest = xxh3_128_hexdigest((canonical(row) or repr(row)).encode())
        self._copies[digest] += 1
        caller = Caller(
            project=self._project or DEFAULT_PROJECT, run_id=f"import {digest} {self._copies[digest]}"
        )
        transcript.model = transcript.model or self._model
        return Replay(transcript, caller, self._config, self._prices, now_us()).records()


def _send(batch: list[list[Record]], sink: Sink, summary: Summary) -> None:
    for run, is_new in zip(batch, sink(batch), strict=True):
        if is_new:
            summary.add(run)
        else:
            summary.known_runs += 1
