"""`loop-guard runs` and `loop-guard show`: the API's answers, from the server or from the store."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from proxy.cli.options import DataDirOption, JsonOption, data_path, fail

if TYPE_CHECKING:
    from collector.store import Store
    from proxy.cli.remote import Remote

State = Literal["running", "waiting", "finished", "stopped", "error", "abandoned"]


def runs(
    project: Annotated[str, typer.Option(metavar="P", help="Only this project's.")] = "",
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    search: Annotated[str, typer.Option(metavar="TEXT", help="In titles, tool names and ids.")] = "",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="How many.")] = 20,
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
) -> None:
    """List the latest runs."""
    from proxy.cli import run_text

    wanted: dict[str, Any] = {"project": project, "state": state or "", "q": search, "limit": limit}

    def stored(store: "Store") -> object:
        from collector.queries.runs import RunFilter, list_runs

        return list_runs(store, RunFilter(**wanted))

    with _source(data_path(data_dir)) as source:
        found = _ask(source, "/api/runs", wanted, stored)
    if as_json:
        typer.echo(json.dumps(found, indent=2))
    elif not found["runs"]:
        filtered = project or state or search
        typer.echo("No run matches." if filtered else "No runs yet. Try `loop-guard run -- COMMAND`.")
    else:
        typer.echo("\n".join(run_text.table(found["runs"])))
        if found["next_offset"]:
            typer.echo(f"{len(found['runs']):,} of {found['total']:,}. --limit shows more.")


def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help="An id, its start, or `last`.")],
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
) -> None:
    """Show one run: its totals, its findings and every step."""
    from proxy.cli import run_text

    if not (run.isascii() and run.isalnum()):
        fail("Give a run's id, the start of it, or `last`.")
    with _source(data_path(data_dir)) as source:
        found = _page(source, run, 0)
        while found["next_offset"] is not None:
            more = _page(source, found["trace_id"], found["next_offset"])
            found["spans"] += more["spans"]
            found["next_offset"] = more["next_offset"]
    typer.echo(json.dumps(found, indent=2) if as_json else "\n".join(run_text.details(found)))


def _page(source: "Remote | Store", run: str, offset: int) -> Any:
    def stored(store: "Store") -> object:
        from collector.queries.run import run_detail
        from collector.queries.runs import find_run

        return run_detail(store, find_run(store, run), offset)

    return _ask(source, f"/api/runs/{run}", {"offset": offset}, stored)


@contextmanager
def _source(data_dir: Path) -> Iterator["Remote | Store"]:
    from proxy.cli.remote import find_server, open_store
    from proxy.launch import LaunchError
    from proxy.launch.leases import gate

    try:
        with gate(data_dir):  # one process at a time can have the store, and `run` may be starting a server
            if (server := find_server(data_dir)) is None:
                with open_store(data_dir) as store:
                    yield store
                return
    except LaunchError as error:
        fail(error)
    yield server


def _ask(
    source: "Remote | Store", path: str, query: dict[str, Any], stored: Callable[["Store"], object]
) -> Any:
    import msgspec

    from proxy.cli.remote import Remote

    if isinstance(source, Remote):
        return source.get(path, **query)
    from collector.queries.reading import NotFound

    try:
        return msgspec.to_builtins(stored(source))
    except NotFound as error:
        fail(error)
