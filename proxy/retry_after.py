"""How long an upstream's error reply asks the client to wait."""

import math
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz


def retry_after_s(headers: Mapping[str, str], now_us: int) -> float | None:
    """`retry-after-ms` comes first, as it does in the SDKs."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) / per_second) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if until := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, round(mktime_tz(until) - now_us / 1e6, 1))
    return None
