"""Where `loop-guard import` hands its runs to a server."""

from asyncio import to_thread

from fastapi import APIRouter, HTTPException, Request
from msgspec import msgpack

from collector.imports import add_runs
from dashboard.services import Using
from loop_guard.records import Record

router = APIRouter(prefix="/api", include_in_schema=False)

MAX_BODY_BYTES = 512 << 20


@router.post("/imports")
async def add_imported_runs(using: Using, request: Request) -> list[bool]:
    """The body is a list of runs, each a list of records as the journal holds them."""
    if int(request.headers.get("content-length", MAX_BODY_BYTES + 1)) > MAX_BODY_BYTES:
        raise HTTPException(413, f"Give a Content-Length of at most {MAX_BODY_BYTES >> 20} MiB.")
    try:
        runs = await to_thread(msgpack.decode, await request.body(), type=list[list[Record]])
        return await to_thread(add_runs, using.store, using.policy_file.config, runs)
    except ValueError as error:
        raise HTTPException(422, f"The runs cannot be read: {error}") from None
