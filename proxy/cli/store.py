"""Care of the store: through its server when one runs, and otherwise directly."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import ConfigOption, DataDirOption, data_path, fail

if TYPE_CHECKING:
    from collector.transcript_places import Copies
    from proxy.cli.remote import Remote


def delete(
    run: Annotated[str, typer.Argument(help="A trace id, its start, or `last`.")],
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Delete a run, the content that only it used, and its transcript's copies. Its spend still counts."""
    from urllib.parse import quote

    from collector.transcript_places import Copies
    from proxy.cli.remote import find_server
    from proxy.logs import printable

    if not run:
        fail("Give a trace id, its start, or `last`.")
    folder = _existing_store(data_dir)
    if server := find_server(folder):
        deleted = server.request("DELETE", f"/api/runs/{quote(run, safe='')}").json()
        trace_id, copies = deleted["trace_id"], Copies(**deleted["copies"])
    else:
        trace_id, copies = _delete_directly(folder, config, run)
    typer.echo(f"Deleted run {trace_id}. `loop-guard compact` also clears its bytes from the file.")
    for where in copies.cleared:
        typer.echo(printable(f"No copy of its transcript is left at {where}"))
    typer.echo("Backups, exports, spans sent by OTLP and a bucket's older versions are not touched.")
    if copies.left:
        fail("\n".join(map(printable, copies.left)))


def backup(file: Annotated[Path, typer.Argument(help="A new file.")], data_dir: DataDirOption = None) -> None:
    """Copy the store to a file, also while it is being served."""
    if file.exists():
        fail(f"{file} already exists. Give the name of a new file.")
    snapshot(_existing_store(data_dir), file)
    typer.echo(f"Wrote {file}. To restore it, name it store.duckdb in an empty data folder.")


def compact(data_dir: DataDirOption = None) -> None:
    """Give back the disk space of what was deleted or pruned. Stop the server first."""
    from collector import copies
    from collector.errors import StoreError
    from proxy.launch import LaunchError, standby

    try:
        standby.make_way(data_path(data_dir))
        before, after = copies.compact(_existing_store(data_dir))
    except (LaunchError, StoreError) as error:
        fail(error)
    typer.echo(f"The store took {before / 1e6:,.1f} MB and now takes {after / 1e6:,.1f} MB.")


def snapshot(data_dir: Path, target: Path) -> None:
    """Writes a DuckDB file that any process can open."""
    from proxy.cli.remote import find_server, open_store

    if server := find_server(data_dir):
        _download(server, target)
    else:
        with open_store(data_dir) as store:
            store.backup(target)


def _existing_store(given: Path | None) -> Path:
    """Opening a store would make one, and a mistyped folder would pass for an empty store."""
    from collector.database import FILE_NAME

    folder = data_path(given)
    return folder if (folder / FILE_NAME).exists() else fail(f"There is no store in {folder}.")


def _delete_directly(data_dir: Path, config: Path | None, given: str) -> tuple[str, "Copies"]:
    from collector.clock import now_us
    from collector.queries.reading import NotFound
    from collector.queries.run import run_head
    from collector.queries.runs import find_run
    from collector.transcript_places import remove_copies
    from loop_guard.records import Audit
    from proxy.cli.policy import loaded
    from proxy.cli.remote import open_store

    settings = loaded(config, must_exist=False).config.transcripts
    with open_store(data_dir) as store:
        try:
            run = run_head(store, find_run(store, given))
        except NotFound as error:
            fail(error)
        store.delete_run(run.trace_id)
        store.write([Audit(run.trace_id, run.project, now_us(), "delete", "cli")])
    return run.trace_id, remove_copies(data_dir, settings, run)


def _download(server: "Remote", target: Path) -> None:
    import httpx

    from collector.copies import staged

    try:
        with staged(target) as part, server.http.stream("POST", "/api/backup", timeout=None) as reply:
            server.check(reply)
            part.touch(0o600)
            with part.open("wb") as file:
                file.writelines(reply.iter_bytes())
            part.replace(target)
    except httpx.TransportError as error:
        fail(f"The server at {server.addresses.dashboard_url} did not send the backup: {error}")
    except OSError as error:
        fail(f"Cannot write {target}: {error.strerror}")
