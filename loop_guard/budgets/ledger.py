"""Money spent and held, by project and over all projects, for any hour, day or month.

Spend is kept in quarter hours, on which every time zone's hours begin. So a budget that is added, or
moved to another zone, counts what was spent before it.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from msgspec import Struct

from loop_guard.config.schema import Config, Policy, Total
from loop_guard.money import to_nusd

QUARTER_US = 15 * 60 * 1_000_000
"""Spend is kept and stored by this unit. Every time zone's hours start on a multiple of it."""
LONGEST_US = 32 * 96 * QUARTER_US
"""No budget looks further back."""
PERIODS = ("hourly_budget_usd", "daily_budget_usd", "monthly_budget_usd")
TOTAL = ""
"""In place of a project's name."""


class Meter(Struct, gc=False):
    project: str
    key: str
    limit_nusd: int
    spent_nusd: int
    held_nusd: int
    starts_us: int = 0
    resets_us: int = 0
    """Zero for a run's budget."""


def period(key: str, zone: str, at_us: int) -> tuple[int, int]:
    """Start and end of the local hour, day or month."""
    local = datetime.fromtimestamp(at_us // 1_000_000, ZoneInfo(zone))
    if key == "hourly_budget_usd":
        start_s = at_us // 1_000_000 - local.minute * 60 - local.second
        return start_s * 1_000_000, (start_s + 3600) * 1_000_000
    start = local.replace(hour=0, minute=0, second=0, fold=0)
    if key == "daily_budget_usd":
        end = start + timedelta(days=1)
    else:
        start = start.replace(day=1)
        end = (start + timedelta(days=32)).replace(day=1)
    return int(start.timestamp()) * 1_000_000, int(end.timestamp()) * 1_000_000


@lru_cache(maxsize=1024)
def _ceilings(limits: Policy | Total) -> list[tuple[str, int]]:
    return [(key, to_nusd(usd)) for key in PERIODS if (usd := getattr(limits, key)) is not None]


class Account:
    def __init__(self) -> None:
        self.held_nusd = 0
        self.quarters: dict[int, int] = {}
        self._periods: dict[tuple[str, str], list[int]] = {}
        """Start, end and spend of each period asked about."""

    def charge(self, at_us: int, nusd: int) -> None:
        quarter = at_us - at_us % QUARTER_US
        self.quarters[quarter] = self.quarters.get(quarter, 0) + nusd
        for current in self._periods.values():
            if current[0] <= at_us < current[1]:
                current[2] += nusd

    def current(self, key: str, zone: str, now_us: int) -> list[int]:
        current = self._periods.get((key, zone))
        if current is None or not current[0] <= now_us < current[1]:
            start, end = period(key, zone, now_us)
            spent = sum(nusd for quarter, nusd in self.quarters.items() if start <= quarter < end)
            current = self._periods[key, zone] = [start, end, spent]
        return current


class Ledger:
    def __init__(self, spend: Iterable[tuple[str, int, int]] = ()) -> None:
        self._accounts: defaultdict[str, Account] = defaultdict(Account)
        for project, at_us, nusd in spend:
            self.charge(project, at_us, nusd)

    def charge(self, project: str, at_us: int, nusd: int) -> None:
        self._accounts[project].charge(at_us, nusd)
        self._accounts[TOTAL].charge(at_us, nusd)

    def hold(self, project: str, nusd: int) -> None:
        """A negative amount releases."""
        self._accounts[project].held_nusd += nusd
        self._accounts[TOTAL].held_nusd += nusd

    def meters(self, project: str, limits: Policy | Total, now_us: int) -> list[Meter]:
        meters = []
        for key, limit_nusd in _ceilings(limits):
            account = self._accounts[project]
            start, end, spent = account.current(key, limits.timezone, now_us)
            meters.append(Meter(project, key, limit_nusd, spent, account.held_nusd, start, end))
        return meters

    def all_meters(self, config: Config, now_us: int) -> list[Meter]:
        projects = sorted({*config.projects, *self._accounts} - {TOTAL}) or ["default"]
        meters = self.meters(TOTAL, config.total, now_us)
        return meters + [
            m for project in projects for m in self.meters(project, config.policy(project), now_us)
        ]

    def forget_old(self, now_us: int) -> None:
        for project, account in list(self._accounts.items()):
            account.quarters = {q: nusd for q, nusd in account.quarters.items() if q > now_us - LONGEST_US}
            if not account.quarters and not account.held_nusd:
                del self._accounts[project]
