"""Views of what the running proxy holds: budgets, stops, held calls and faults."""

from asyncio import to_thread
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from collector.clock import now_us
from collector.queries.reading import moment
from collector.queries.refusals import dearest_refusals
from collector.store import Store
from dashboard.control import Meter
from dashboard.services import Services, Using
from loop_guard.money import to_usd

_LEAST_ELAPSED_US = 60_000_000


@dataclass(kw_only=True)
class Budget:
    """`runs_out_at` follows the mean rate since the period began, and is null if the reset comes first.

    `refused_usd` is what a stopped run's call needs, while that is more than the budget has left.
    """

    project: str
    key: str
    limit_usd: float
    spent_usd: float
    held_usd: float
    left_usd: float
    resets_at: datetime
    runs_out_at: datetime | None
    refused_usd: float | None


@dataclass(kw_only=True)
class HeldCall:
    name: str
    arguments: str


@dataclass(kw_only=True)
class HeldReply:
    id: str
    trace_id: str
    project: str
    step: int
    calls: list[HeldCall]
    reason: str
    since: datetime
    deadline: datetime


@dataclass(kw_only=True)
class WideStop:
    """An empty `project` is a stop of everything."""

    project: str
    since: datetime
    via: str


@dataclass(kw_only=True)
class Status:
    policy_file: str
    policy_error: str | None
    recording_error: str | None
    records_lost: int
    warnings: list[str]
    store_bytes: int
    halts: list[WideStop]
    base_urls: dict[str, str]


async def budgets(using: Using) -> list[Budget]:
    return await to_thread(read_budgets, using.store, await using.control.budgets())


def read_budgets(store: Store, meters: Sequence[Meter]) -> list[Budget]:
    needed = dearest_refusals(store, {(meter.project, meter.key): meter.starts_us for meter in meters})
    return [budget(m, now_us(), needed.get((m.project, m.key), 0)) for m in meters if m.resets_us]


def budget(meter: Meter, at_us: int, needed_nusd: int = 0) -> Budget:
    left = max(0, meter.limit_nusd - meter.spent_nusd)
    elapsed_us = max(at_us - meter.starts_us, _LEAST_ELAPSED_US)
    out_us = at_us + left * elapsed_us // meter.spent_nusd if meter.spent_nusd > 0 else meter.resets_us
    return Budget(
        project=meter.project,
        key=meter.key,
        limit_usd=to_usd(meter.limit_nusd),
        spent_usd=to_usd(meter.spent_nusd),
        held_usd=to_usd(meter.held_nusd),
        left_usd=to_usd(max(0, left - meter.held_nusd)),
        resets_at=moment(meter.resets_us),
        runs_out_at=moment(out_us) if out_us < meter.resets_us else None,
        refused_usd=to_usd(needed_nusd) if needed_nusd > left else None,
    )


async def held_replies(using: Services) -> list[HeldReply]:
    return [
        HeldReply(
            id=held.id,
            trace_id=held.trace_id,
            project=held.project,
            step=held.step,
            calls=[HeldCall(name=call.name, arguments=call.arguments) for call in held.calls],
            reason=held.reason,
            since=moment(held.since_us),
            deadline=moment(held.deadline_us),
        )
        for held in await using.control.approvals()
    ]


async def status(using: Services) -> Status:
    health = using.store.health()
    halts = await using.control.halts()
    return Status(
        policy_file=str(using.policy_file.path),
        policy_error=using.policy_file.error,
        recording_error=health.last_error if health.failing else None,
        records_lost=health.records_lost,
        warnings=using.warnings(),
        store_bytes=health.size_bytes,
        halts=[WideStop(project=halt.project, since=moment(halt.since_us), via=halt.via) for halt in halts],
        base_urls=await using.control.base_urls(),
    )
