"""`loop-guard runs` and `loop-guard show`: the API's answers, from the server or from the store."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from proxy.cli.options import DataDirOption, JsonOption, fail, used_data_path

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
    from proxy.cli.remote import ask, server_or_store

    wanted: dict[str, Any] = {"project": project, "state": state or "", "q": search, "limit": limit}

    def stored(store: "Store") -> object:
        from collector.queries.runs import RunFilter, list_runs

        return list_runs(store, RunFilter(**wanted))

    with server_or_store(used_data_path(data_dir)) as source:
        found = ask(source, "/api/runs", wanted, stored)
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
    from proxy.cli.remote import server_or_store

    if not (run.isascii() and run.isalnum()):
        fail("Give a run's id, the start of it, or `last`.")
    with server_or_store(used_data_path(data_dir)) as source:
        found = _page(source, run, 0)
        while found["next_offset"] is not None:
            more = _page(source, found["trace_id"], found["next_offset"])
            found["spans"] += more["spans"]
            found["next_offset"] = more["next_offset"]
    typer.echo(json.dumps(found, indent=2) if as_json else "\n".join(run_text.details(found)))


def _page(source: "Remote | Store", run: str, offset: int) -> Any:
    from proxy.cli.remote import ask

    def stored(store: "Store") -> object:
        from collector.queries.run import run_detail
        from collector.queries.runs import find_run

        return run_detail(store, find_run(store, run), offset)

    return ask(source, f"/api/runs/{run}", {"offset": offset}, stored)
