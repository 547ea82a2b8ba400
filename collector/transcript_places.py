"""Where this store's transcripts went, so that a run's copies can be deleted with it.

`[transcripts]` can change, so the data folder has a line for each day and place that got a copy.
"""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from collector.errors import first_line
from collector.queries.runs import RunSummary
from collector.transcript_targets import is_bucket, open_target
from loop_guard.config.file import replace_file
from loop_guard.config.schema import Transcripts

FILE_NAME = "transcript-places.tsv"
REMOVAL_TIMEOUT_S = 15.0
"""A person waits for it."""


@dataclass(kw_only=True)
class Copies:
    cleared: list[str] = field(default_factory=list)
    """Where the run had a copy, or could have had one, and now has none."""
    left: list[str] = field(default_factory=list)
    """A sentence for each copy that could not be removed."""


def copy_name(day: date | str, trace_id: str) -> str:
    return f"{day}/{trace_id}.jsonl"


def note_place(data_dir: Path, day: date, settings: Transcripts) -> None:
    """Before a copy is written there."""
    lines, line = _noted(data_dir), _line(day, settings)
    if line not in lines:
        replace_file(data_dir / FILE_NAME, "".join(f"{each}\n" for each in [*lines, line]).encode())


def remove_copies(data_dir: Path, settings: Transcripts, run: RunSummary) -> Copies:
    """For a run that has left the store. No bucket is contacted but the one in `settings`."""
    if run.grouped_by == "import":  # it is never copied: a file of that name may be the one it came from
        return Copies()
    first, last = run.started_at.date(), run.updated_at.date()
    # A span reported late can move a run's start, and so its copy, to an earlier day.
    lines = [line for line in _noted(data_dir) if str(first) <= line.partition("\t")[0] <= str(last)]
    if settings.to:  # a restored store has no notes
        lines.append(_line(first, settings))
    copies = Copies()
    for line in dict.fromkeys(lines):
        day, _, place = line.partition("\t")
        to, _, endpoint = place.partition("\t")
        name = copy_name(day, run.trace_id)
        where = f"{to.rstrip('/')}/{name}" + (f" on {endpoint}" if endpoint else "")
        is_current = line == _line(day, settings)
        try:
            if is_bucket(to) and not is_current:
                raise ValueError("[transcripts] no longer names that bucket.")
            open_target(settings if is_current else Transcripts(to=to), REMOVAL_TIMEOUT_S).delete(name)
            copies.cleared.append(where)
        except Exception as error:  # whatever the library raises, the person must learn what is left
            copies.left.append(f"A copy of its transcript may remain at {where}: {first_line(error)}")
    return copies


def _line(day: date | str, settings: Transcripts) -> str:
    endpoint = settings.endpoint if is_bucket(settings.to) else None
    return f"{day}\t{settings.to}\t{endpoint or ''}"


def _noted(data_dir: Path) -> list[str]:
    path = data_dir / FILE_NAME
    return path.read_text("utf-8", "replace").splitlines() if path.exists() else []
