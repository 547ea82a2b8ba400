"""Care of the store."""

from asyncio import to_thread
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.responses import FileResponse

from collector.queries.run import Run
from collector.transcript_places import Copies, remove_copies
from dashboard import acts
from dashboard.api.runs import TraceId
from dashboard.services import Caller, Using

router = APIRouter(prefix="/api", tags=["Store"])


@dataclass(kw_only=True)
class DeletedRun(Run):
    copies: Copies


def _scratch_folder(using: Using) -> Iterator[Path]:
    with TemporaryDirectory(prefix="backup-", dir=using.store.data_dir) as folder:
        yield Path(folder)


@router.delete("/runs/{trace_id}")
async def delete_run(using: Using, via: Caller, trace_id: TraceId) -> DeletedRun:
    """Gives the run as it was. What it spent still counts toward the project's budgets."""
    run = await acts.delete_run(using, trace_id, via)
    copies = await to_thread(remove_copies, using.store.data_dir, using.policy_file.config.transcripts, run)
    return DeletedRun(**vars(run), copies=copies)


@router.post("/backup", response_class=FileResponse)
def backup(using: Using, folder: Annotated[Path, Depends(_scratch_folder)]) -> FileResponse:
    """A snapshot of the whole store, as a DuckDB file."""
    snapshot = folder / "store.duckdb"
    using.store.backup(snapshot)
    return FileResponse(snapshot, media_type="application/octet-stream", filename=snapshot.name)
