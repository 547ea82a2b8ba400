"""What is still to send, and what was told already. Kept in a file, so that a restart changes neither."""

import logging
from pathlib import Path

import msgspec
from msgspec import Struct

from proxy.alerts.alert import Alert, Condition

log = logging.getLogger("loop_guard")

OUTBOX_FILE = "alerts.json"
MAX_QUEUED = 1_000
"""For each webhook."""


class Outbox(Struct):
    queues: dict[str, list[Alert]] = {}
    """By webhook, oldest first. None is empty."""
    told: dict[str, int] = {}
    """By webhook and condition: until when it counts as told."""
    dropped: dict[str, int] = {}
    """By webhook, since its queue was last empty."""

    @classmethod
    def load(cls, path: Path) -> "Outbox":
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except FileNotFoundError:
            return cls()
        except (OSError, msgspec.DecodeError) as error:
            log.warning("%s cannot be read, so an alert may be lost or sent again: %s", path, error)
            return cls()

    def add(self, name: str, alert: Alert) -> None:
        """In a flood of stopped runs, one of those gives way: the other kinds are rare and ask for more."""
        queue = self.queues.setdefault(name, [])
        queue.append(alert)
        if len(queue) > MAX_QUEUED:
            # The first is on its way.
            del queue[next((i for i in range(1, len(queue)) if queue[i].type == "run.stopped"), 1)]
            self.dropped[name] = self.dropped.get(name, 0) + 1
            if self.dropped[name] == 1:
                log.error("Alerts for %r are being dropped: %d are waiting.", name, MAX_QUEUED)

    def add_once(self, name: str, condition: Condition) -> None:
        key = f"{name}\0{condition.key}"
        if key not in self.told:
            self.add(name, condition.alert)
        self.told[key] = condition.until_us

    def remove_first(self, name: str) -> None:
        del self.queues[name][0]
        if not self.queues[name]:
            del self.queues[name]
            if count := self.dropped.pop(name, 0):
                log.warning("The alerts for %r have caught up, and %d were dropped.", name, count)

    def forget_old(self, now_us: int) -> None:
        self.told = {key: until_us for key, until_us in self.told.items() if until_us > now_us}
