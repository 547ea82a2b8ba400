"""All that the dashboard needs from the live proxy. The program implements it; tests use a fake."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from collector.queries.run import Run
from loop_guard.calls import ToolCall
from loop_guard.config.schema import Config

Via = Literal["dashboard", "cli", "api"]


class Refused(Exception):
    """An act that makes no sense now. The message says why, and is shown to the person."""


class Meter(Protocol):
    """One budget over a span of time. `loop_guard.ledger.Meter` fits."""

    @property
    def project(self) -> str:
        """Empty for the ceiling over all projects."""

    @property
    def key(self) -> str: ...
    @property
    def limit_nusd(self) -> int: ...
    @property
    def spent_nusd(self) -> int: ...
    @property
    def held_nusd(self) -> int: ...
    @property
    def starts_us(self) -> int: ...
    @property
    def resets_us(self) -> int: ...


@dataclass(frozen=True, kw_only=True)
class Halt:
    """A person's stop of a whole project, or of everything when `project` is empty."""

    project: str
    since_us: int
    via: str = ""


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A reply that is held until a person decides."""

    id: str
    trace_id: str
    project: str
    step: int
    calls: Sequence[ToolCall]
    reason: str
    since_us: int
    deadline_us: int


@dataclass(frozen=True, kw_only=True)
class WouldStop:
    trace_id: str
    title: str
    step: int
    rule: str
    saved_nusd: int | None
    """What the steps after the stop cost. None when they have no price."""
    finished_well: bool


@dataclass(frozen=True, kw_only=True)
class Backtest:
    runs_tried: int
    stops: Sequence[WouldStop]
    unread_replies: int = 0


class Control(Protocol):
    """In `stop` and `resume`, a `trace_id` means that run (`project` is then the run's own), only a
    `project` means that project, and neither means everything. Every act writes its own audit record."""

    async def budgets(self) -> Sequence[Meter]: ...

    async def stop(self, trace_id: str, project: str, via: Via) -> None: ...

    async def resume(
        self, trace_id: str, project: str, via: Via, granted_nusd: int = 0, granted_steps: int = 0
    ) -> None: ...

    async def obstacle(self, stopped: Run) -> str:
        """What is still in the way of a run just resumed, in words. `stopped` is how it was before."""

    async def delete(self, trace_id: str, project: str, via: Via) -> None: ...

    async def halts(self) -> Sequence[Halt]: ...

    async def approvals(self) -> Sequence[Approval]: ...

    async def decide(self, id: str, approve: bool, via: Via) -> bool:
        """False when nothing waits under that id: it was decided already, or its time ran out."""

    async def policy_saved(self, via: Via) -> None:
        """Puts the file's new text in force before it returns, and audits what changed."""

    async def backtest(self, project: str, config: Config) -> Backtest:
        """What `config` would have done to the project's recent runs or, with no name, to everyone's."""

    async def base_urls(self) -> dict[str, str]:
        """By upstream name: what an agent uses as its base URL, such as `http://127.0.0.1:4100/openai/v1`."""
