"""Care of the store."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import APIRouter, Depends
from fastapi.responses import FileResponse

from dashboard import acts
from dashboard.api.runs import TraceId
from dashboard.services import Caller, Using

router = APIRouter(prefix="/api", tags=["Store"])


def _scratch_folder(using: Using) -> Iterator[Path]:
    with TemporaryDirectory(prefix="backup-", dir=using.store.data_dir) as folder:
        yield Path(folder)


@router.delete("/runs/{trace_id}")
async def delete_run(using: Using, via: Caller, trace_id: TraceId) -> acts.DeletedRun:
    """Gives the run as it was. What it spent still counts toward the project's budgets."""
    return await acts.delete_run(using, trace_id, via)


@router.post("/backup", response_class=FileResponse)
def backup(using: Using, folder: Annotated[Path, Depends(_scratch_folder)]) -> FileResponse:
    """A snapshot of the whole store, as a DuckDB file."""
    snapshot = folder / "store.duckdb"
    using.store.backup(snapshot)
    return FileResponse(snapshot, media_type="application/octet-stream", filename=snapshot.name)
