"""The one reading of the time, for every package but the domain, which is told it."""

import time


def now_us() -> int:
    return time.time_ns() // 1000
