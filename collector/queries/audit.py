"""What people did: stops, resumes, approvals and changes of policy."""

from dataclasses import dataclass
from datetime import datetime

from collector.queries.period import Period
from collector.queries.reading import reading
from collector.store import Store


@dataclass(kw_only=True)
class AuditEntry:
    at: datetime
    action: str
    via: str
    project: str
    trace_id: str
    detail: str


@dataclass(kw_only=True)
class AuditLog:
    entries: list[AuditEntry]
    total: int
    next_offset: int | None


def audit_log(store: Store, period: Period, offset: int = 0, limit: int = 100) -> AuditLog:
    """Newest first."""
    with reading(store) as db:
        db.bound = period.parameters()
        total = db.value(f"SELECT count(*) FROM audits WHERE {period.where()}")
        entries = db.views(
            AuditEntry,
            f"""SELECT at_us AS "at", action, via, project, trace_id, detail FROM audits
            WHERE {period.where()} ORDER BY seq DESC LIMIT {limit:d} OFFSET {offset:d}""",
        )
    return AuditLog(
        entries=entries, total=total, next_offset=offset + limit if offset + limit < total else None
    )
