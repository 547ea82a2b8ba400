"""An alert as a receiver wants it: JSON, signed as Standard Webhooks specifies, or a Slack message."""

import base64
import hmac
import html
import re

import msgspec

from proxy.alerts.alert import WARNING_PERCENT, Alert, timestamp
from proxy.logs import printable

TITLES = {
    "run.stopped": "Stopped",
    "approval.waiting": "A tool call waits for approval",
    "budget.warning": f"A budget has passed {WARNING_PERCENT}%",
    "budget.used_up": "A budget is used up",
    "recording.failing": "Recording is failing",
    "test": "Test",
}
# Chat services make links of bare domains and addresses, and some read Markdown.
_MAKES_A_LINK = re.compile(r"@|:(?=//)|\.(?=[^\W\d])|(?<=\])[(:]")


def as_json(alert: Alert, link: str) -> bytes:
    data = {"project": alert.project or None, "message": alert.message, "link": link, **alert.facts}
    return msgspec.json.encode({"type": alert.type, "timestamp": timestamp(alert.at_us), "data": data})


def as_slack(alert: Alert, link: str) -> bytes:
    where = f" ({_inert(alert.project)})" if alert.project else ""
    text = f"*loop-guard: {TITLES[alert.type]}*{where}\n{_inert(alert.message)}\n<{link}|Open the dashboard>"
    return msgspec.json.encode({"text": text, "unfurl_links": False, "unfurl_media": False})


def _inert(text: str) -> str:
    """A model chooses the names of the tools that it calls, and a client those of projects and models."""
    return html.escape(_MAKES_A_LINK.sub(r"[\g<0>] ", printable(text)), quote=False)


def signed_headers(alert: Alert, body: bytes, key: bytes | None, now_s: int) -> dict[str, str]:
    """The id is the same on every attempt, and the time is the attempt's own."""
    headers = {"content-type": "application/json", "webhook-id": alert.id, "webhook-timestamp": str(now_s)}
    if key:
        digest = hmac.digest(key, f"{alert.id}.{now_s}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
    return headers
