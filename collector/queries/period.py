"""The stretch of time and the project that a report covers."""

from dataclasses import dataclass
from typing import Literal

from collector.clock import now_us
from loop_guard.config.schema import project_name

Range = Literal["1h", "24h", "7d", "30d", "all"]

HOUR_US = 3_600_000_000
DAY_US = 24 * HOUR_US
_LENGTH_US = {"1h": HOUR_US, "24h": DAY_US, "7d": 7 * DAY_US, "30d": 30 * DAY_US}


@dataclass(kw_only=True)
class Period:
    project: str = ""
    range: Range = "all"

    def start_us(self) -> int:
        return now_us() - _LENGTH_US[self.range] if self.range in _LENGTH_US else 0

    def parameters(self) -> dict[str, object]:
        return {"start_us": self.start_us(), "project": project_name(self.project)}

    def where(self, time_column: str = "at_us") -> str:
        return f"{time_column} >= $start_us" + (" AND project = $project" if self.project else "")
