"""Figures, times and names as people read them. Templates use these as filters."""

import re
from datetime import UTC, datetime, tzinfo

import msgspec
from markupsafe import Markup, escape
from pydantic_core import from_json, to_json

from loop_guard.money import dollars, to_nusd

NONE = "\N{EN DASH}"

LIMIT_NAMES = {
    "run_budget_usd": "Run budget",
    "hourly_budget_usd": "Hourly budget",
    "daily_budget_usd": "Daily budget",
    "monthly_budget_usd": "Monthly budget",
    "max_steps": "Steps",
    "max_turn_steps": "Steps in a turn",
    "max_run_tokens": "Tokens",
    "max_run_seconds": "Time",
}
_STOP_NAMES = {
    "human": "by a person",
    "max_steps": "step limit",
    "max_turn_steps": "step limit",
    "max_run_tokens": "token limit",
    "max_run_seconds": "time limit",
    "max_tool_failures": "tool failures",
}
_CODE = re.compile(r"`([^`\n]{1,200})`|\b(max_[a-z_]{1,30}|[a-z]{1,9}_budget_usd)\b")
# These hide or reorder text, so that what a person approves would not be what runs.
_UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\U000e0000-\U000e007f]")


def usd(amount: float | None) -> str:
    return NONE if amount is None else dollars(to_nusd(amount))


def usd_aligned(amount: float | None) -> str:
    """Always four places, for a column that is read down or added up."""
    return NONE if amount is None else "<$0.0001" if 0 < amount < 0.00005 else f"${amount:,.4f}"


def number(count: float) -> str:
    return f"{count:,.0f}"


def compact(count: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size * 0.9995:
            return f"{count / size:,.{int(count < size * 99.95)}f}{suffix}"
    return f"{count:.0f}"


def percent(share: float | None) -> str:
    return NONE if share is None else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def duration(ms: float | None) -> str:
    if ms is None or not 0 < ms < float("inf"):
        return NONE
    if ms < 999.5:
        return f"{ms:.0f} ms" if ms >= 1 else "<1 ms"
    if ms < 59_500:
        return f"{ms / 1000:.1f} s" if ms < 9950 else f"{ms / 1000:.0f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "min"), (seconds, "s")][0 if days else 1 if hours else 2 :]
    return " ".join(f"{amount} {unit}" for amount, unit in parts[:2] if amount)


def relative(at: datetime) -> str:
    seconds = (at - datetime.now(UTC)).total_seconds()
    for size, unit, least in ((86400, "d", 2), (3600, "h", 1.5), (60, "min", 1)):
        if abs(seconds) >= size * least:
            amount = f"{abs(seconds) / size:.0f} {unit}"
            return f"in {amount}" if seconds > 0 else f"{amount} ago"
    return "in under a minute" if seconds > 1 else "just now"


def clock(at: datetime, zone: tzinfo) -> str:
    return f"{at.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"


def amount(value: float | None, unit: str) -> str:
    if value is None or unit == "usd":
        return usd(value)
    return (
        duration(value * 1000) if unit == "seconds" else compact(value) if unit == "tokens" else number(value)
    )


def label(key: str) -> str:
    return LIMIT_NAMES.get(key) or key.replace("_", " ").capitalize()


def stop_label(rule: str) -> str:
    return _STOP_NAMES.get(rule) or label(rule).lower()


def prose(text: str) -> Markup:
    """Our own messages name tools in backticks, and policy keys bare. Everything is escaped first."""
    return Markup(_CODE.sub(r"<code>\1\2</code>", str(escape(text))))


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def argument_fields(arguments: str) -> list[tuple[str, str]]:
    """A JSON object's members, with strings unquoted so that code has its line breaks. Otherwise nothing."""
    try:
        members = msgspec.json.decode(arguments, type=dict[str, msgspec.Raw])
        texts = ((name, bytes(raw).decode()) for name, raw in members.items())
        return [(name, msgspec.json.decode(text) if text[0] == '"' else text) for name, text in texts]
    except (ValueError, RecursionError):
        return []


def arguments_line(excerpt: str) -> str:
    """An excerpt can end in the middle of its JSON."""
    try:
        members = from_json(excerpt, allow_partial="trailing-strings")
    except ValueError:
        return excerpt
    if not isinstance(members, dict):
        return excerpt
    texts = {name: v if isinstance(v, str) else to_json(v).decode() for name, v in members.items()}
    return ", ".join(text if len(texts) == 1 else f"{name}: {text}" for name, text in texts.items())
