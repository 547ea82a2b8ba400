"""This server's copy of the cluster's spend and holds. Each batch brings it up to date."""

from collections.abc import Sequence
from typing import Any

from loop_guard.budgets.ledger import QUARTER_US, Account, Ledger, Meter

UNKNOWN = -1


class SharedLedger(Ledger):
    """A hold is planned on this copy, and Redis takes it only if it is still under `ceilings`."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[str, tuple[int, int]] = {}
        """By account: all that Redis has counted, and the part of it before the latest two quarters."""

    def charge(self, project: str, at_us: int, nusd: int) -> None:
        """Redis charges when the span is committed."""

    def hold(self, project: str, nusd: int) -> None:
        """Calls that are judged between two batches see each other's holds. Only Redis releases one."""
        if nusd > 0:
            super().hold(project, nusd)

    def ceilings(self, meters: Sequence[Meter]) -> list[tuple[str, int]]:
        """What each account's total and holds may reach. A run's own budget is kept by its turn."""
        return [
            (meter.project, self._sums.get(meter.project, (0, 0))[0] + meter.limit_nusd - meter.spent_nusd)
            for meter in meters
            if meter.resets_us
        ]

    def older_nusd(self, project: str) -> int:
        return self._sums.get(project, (0, UNKNOWN))[1]

    def take_up(self, project: str, quarter: int, figures: list[Any]) -> None:
        """`figures` are the total, what is held, this quarter, the last, and perhaps every field."""
        total, held, this, last = [int(figure or 0) for figure in figures[:4]]
        spent = {quarter: this, quarter - 1: last}
        for fields in figures[4:]:
            self._accounts[project] = Account()
            spent = {
                int(q): int(nusd) for q, nusd in zip(fields[::2], fields[1::2], strict=True) if q.isdigit()
            }
        account = self._accounts[project]
        for number, nusd in spent.items():
            if change := nusd - account.quarters.get(number * QUARTER_US, 0):
                account.charge(number * QUARTER_US, change)
        account.held_nusd = held
        self._sums[project] = total, total - this - last

    def forget_sums(self) -> None:
        """Redis may have lost what they stood for."""
        self._sums = {project: (total, UNKNOWN) for project, (total, _) in self._sums.items()}

    def forget_old(self, now_us: int) -> None:
        super().forget_old(now_us)
        self._sums = {project: sums for project, sums in self._sums.items() if project in self._accounts}
