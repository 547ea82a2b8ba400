from typing import Literal

from msgspec import Struct


class Verdict(Struct, kw_only=True):
    rule: str
    """The policy key."""
    message: str
    """The cause, with its figures. It holds no content."""
    remedy: str = ""
    action: Literal["stop", "wait", "nudge", "warn"] = "stop"
    """`wait`: only calls that are in flight stand in the way, so ask again when one has ended."""
    subject: str = ""
    steps: tuple[int, ...] = ()
    needed_nusd: int = 0
