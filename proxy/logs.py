"""The log: one line for each thing that a guard or a person did."""

import logging
from collections.abc import Sequence

from aiohttp.http import HttpProcessingError

from loop_guard.records import Audit, Event, Record

log = logging.getLogger("loop_guard")


def set_up() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    log.setLevel(logging.INFO)


def log_events(records: Sequence[Record]) -> None:
    for record in records:
        if type(record) is Event:
            where = f"project={record.project or '*'} run={record.trace_id[:12] or '*'}"
            log.info("%s", printable(f"{record.kind} {record.rule} {where}: {record.message}"))
        elif type(record) is Audit and record.action == "policy":
            log.info("%s", printable(f"policy via={record.via}: {record.detail}"))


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
