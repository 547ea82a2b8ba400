"""The log: one line for each thing that a guard or a person did, as text or as JSON."""

import json
import logging
import os
from collections.abc import Sequence
from datetime import UTC, datetime

from aiohttp.http import HttpProcessingError

from collector.imports import live_only
from loop_guard.records import Audit, Event, Record

log = logging.getLogger("loop_guard")


class TextLines(logging.Formatter):
    """A traceback is indented, so that whatever starts a line is ours."""

    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname} {record.getMessage()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        return "\n    ".join(map(printable, lines))


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def set_up(as_json: bool = False) -> None:
    as_json = as_json or os.environ.get("LOOP_GUARD_LOG_JSON", "").lower() in ("1", "true", "yes")
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines() if as_json else TextLines())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    log.setLevel(logging.INFO)
    logging.getLogger("opentelemetry").setLevel(logging.ERROR)  # it would warn of every retry


def log_events(records: Sequence[Record]) -> None:
    for record in live_only(records):
        if type(record) is Event:
            where = f"project={record.project or '*'} run={record.trace_id[:12] or '*'}"
            fields = {name: getattr(record, name) for name in ("rule", "project", "trace_id", "step")}
            _tell(f"{record.kind} {record.rule} {where}: {record.message}", event=record.kind, **fields)
        elif type(record) is Audit and record.action == "policy":
            _tell(f"policy via={record.via}: {record.detail}", event="policy", via=record.via)


def _tell(line: str, **fields: object) -> None:
    log.info("%s", printable(line), extra={"fields": fields})


def printable(text: str) -> str:
    """For a terminal: a model's text cannot start a line or an escape sequence."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def relay_logger() -> logging.Logger:
    logger = logging.getLogger("loop_guard.relay")
    logger.addFilter(_is_our_fault)
    return logger


def _is_our_fault(record: logging.LogRecord) -> bool:
    # aiohttp would quote the malformed request, key and all. The client is told with a 400.
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
