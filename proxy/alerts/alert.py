"""What is worth telling. An alert holds our own sentences and figures, and never a transcript."""

import secrets
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, field

from loop_guard.budgets.ledger import TOTAL, Meter
from loop_guard.config.schema import AlertEvent, Webhook
from loop_guard.money import dollars, to_usd
from loop_guard.records import Event
from loop_guard.runs import HALT

WARNING_PERCENT = 80
MESSAGE_CHARS = 1000
RECOVERED_US = 10 * 60 * 1_000_000
"""Recording that fails again sooner than this is the same outage."""


class Alert(Struct, kw_only=True):
    type: AlertEvent | Literal["test"]
    at_us: int
    message: str
    path: str = "/"
    """Of the dashboard's page."""
    project: str = ""
    """Empty when it concerns all of them."""
    facts: dict[str, str | int | float] = {}
    id: str = field(default_factory=lambda: f"msg_{secrets.token_hex(16)}")

    def is_for(self, webhook: Webhook) -> bool:
        return self.type in webhook.events and (not self.project or webhook.covers(self.project))


class Condition(Struct):
    """An alert for a state, which is seen again and again and told once."""

    alert: Alert
    key: str
    until_us: int


def timestamp(at_us: int) -> str:
    return f"{datetime.fromtimestamp(at_us // 1_000_000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def of_event(event: Event) -> Alert | None:
    """A stop of a whole project is one alert, not one for each of its runs."""
    if event.kind not in ("stop", "wait") or (event.rule, event.subject) == ("human", HALT):
        return None
    message = event.message[:MESSAGE_CHARS]
    alert = Alert(type="run.stopped", at_us=event.at_us, project=event.project, message=message)
    alert.facts = {"rule": event.rule}
    if event.trace_id:
        alert.path = f"/runs/{event.trace_id}"
        alert.facts |= {"trace_id": event.trace_id, "step": event.step}
    if event.kind == "wait":
        alert.type, alert.path = "approval.waiting", f"/approvals#held-{event.ref}"
        alert.facts["approval_id"] = event.ref
    return alert


def of_budget(meter: Meter, stops: Sequence[Event], now_us: int) -> Iterator[Condition]:
    """A ceiling holds, so spend rarely reaches it: a call that no longer fits is the 100% mark too."""
    left_nusd = meter.limit_nusd - meter.spent_nusd
    if meter.spent_nusd and meter.spent_nusd * 100 >= meter.limit_nusd * WARNING_PERCENT:
        yield _budget("budget.warning", meter, now_us)
    if (meter.spent_nusd and left_nusd <= 0) or any(
        stop.rule == meter.key and stop.needed_nusd > left_nusd and stop.at_us >= meter.starts_us
        for stop in stops
        if meter.project in (stop.project, TOTAL)
    ):
        yield _budget("budget.used_up", meter, now_us)


def of_failing_store(now_us: int) -> Condition:
    """Without the store's own error, which can quote a row."""
    message = "Runs cannot be written down. Calls under a budget may be refused until they can."
    alert = Alert(type="recording.failing", at_us=now_us, message=message)
    return Condition(alert, alert.type, now_us + RECOVERED_US)


def _budget(kind: AlertEvent, meter: Meter, now_us: int) -> Condition:
    who, resets_at = "The project has" if meter.project else "All projects have", timestamp(meter.resets_us)
    message = (
        f"{who} spent {dollars(meter.spent_nusd)} of the {dollars(meter.limit_nusd)} that {meter.key} "
        f"allows. It resets at {resets_at}."
    )
    alert = Alert(type=kind, at_us=now_us, project=meter.project, message=message)
    alert.facts = {
        "rule": meter.key,
        "spent_usd": to_usd(meter.spent_nusd),
        "limit_usd": to_usd(meter.limit_nusd),
        "resets_at": resets_at,
    }
    return Condition(alert, f"{kind} {meter.key} {meter.starts_us} {meter.project}", meter.resets_us)
