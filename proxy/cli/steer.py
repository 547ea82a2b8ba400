"""`loop-guard stop`, `resume`, `handoff` and `audit`."""

import json
from datetime import datetime
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from proxy.cli.options import DataDirOption, JsonOption, data_path, fail, used_data_path

if TYPE_CHECKING:
    from collector.store import Store

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="An id, its start, or `last`.")]
ProjectOption = Annotated[str, typer.Option(metavar="P", help="A whole project, in the place of a run.")]
AllOption = Annotated[bool, typer.Option("--all", help="Every project, in the place of a run.")]


def stop(
    run: RunArgument = "",
    project: ProjectOption = "",
    everything: AllOption = False,
    data_dir: DataDirOption = None,
) -> None:
    """Stop a run, a project or everything, until it is resumed. Streams in progress end at once."""
    from proxy.cli.remote import need_server

    scope = _scope(run, project, everything)
    server = need_server(data_path(data_dir))
    answer = server.request("POST", f"{scope}/stop").json()
    typer.echo(f"Stopped {_name(answer.get('trace_id', ''), project)}.")
    if project and not server.get("/api/runs", project=project, limit=1)["runs"]:
        typer.echo("That project has no runs so far. Check its name.")
    for warning in server.get("/api/status")["warnings"]:  # Without Redis, only the hub has stopped.
        typer.echo(f"Warning: {warning}", err=True)


def resume(
    run: RunArgument = "",
    project: ProjectOption = "",
    everything: AllOption = False,
    budget: Annotated[float, typer.Option(metavar="USD", help="Add this to the run's budget.")] = 0,
    steps: Annotated[int, typer.Option(metavar="N", min=0, help="Add this to the run's max_steps.")] = 0,
    data_dir: DataDirOption = None,
) -> None:
    """Let a run, a project or everything go on. The agent must send its call again."""
    from proxy.cli.remote import need_server
    from proxy.logs import printable

    scope = _scope(run, project, everything)
    if not 0 <= budget <= 1_000_000:
        fail("--budget must be an amount from 0 to 1,000,000.", code=2)
    if (budget or steps) and not run:
        fail("Only a run can be granted money or steps. For a project, raise its limit.", code=2)
    server = need_server(data_path(data_dir))
    if not run:
        server.request("POST", f"{scope}/resume")
        typer.echo(f"Resumed {_name('', project)}.")
        return
    before = server.get(scope, limit=1)
    trace_id, grant = before["trace_id"], {"granted_usd": budget, "granted_steps": steps}
    obstacle = server.request("POST", f"/api/runs/{trace_id}/resume", json=grant).json()["obstacle"]
    if before["state"] != "stopped":
        granted = " The grant was added." if budget or steps else ""
        typer.echo(f"Run {trace_id[:12]} was not stopped: its state is {before['state']}.{granted}")
        return
    outlook = obstacle or "It goes on when the agent sends its call again."
    typer.echo(printable(f"Resumed {_name(trace_id, '')}. {outlook}"))


def handoff(run: RunArgument, as_json: JsonOption = False, data_dir: DataDirOption = None) -> None:
    """Sum up a run for whoever takes it over, as Markdown."""
    import msgspec

    from collector.queries.handoff import Handoff
    from collector.queries.handoff import handoff as hand_over
    from collector.queries.runs import find_run
    from dashboard.handoff import as_markdown
    from dashboard.wording import visible
    from proxy.cli.remote import ask, server_or_store

    path = f"{_run_path(run)}/handoff"
    with server_or_store(used_data_path(data_dir)) as source:
        found = ask(source, path, {}, lambda store: hand_over(store, find_run(store, run)))
    typer.echo(
        json.dumps(found, indent=2) if as_json else visible(as_markdown(msgspec.convert(found, Handoff)))
    )


def audit(
    project: Annotated[str, typer.Option(metavar="P", help="Only this project's.")] = "",
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="How many.")] = 50,
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
) -> None:
    """List stops, resumes, approvals and changes of policy."""
    from proxy.cli.remote import ask, server_or_store
    from proxy.cli.run_text import columns

    def stored(store: "Store") -> object:
        from collector.queries.audit import audit_log
        from collector.queries.period import Period

        return audit_log(store, Period(project=project), limit=limit)

    with server_or_store(used_data_path(data_dir)) as source:
        found = ask(source, "/api/audit", {"project": project, "limit": limit}, stored)
    if as_json:
        typer.echo(json.dumps(found, indent=2))
        return
    rows = [
        (
            f"{datetime.fromisoformat(entry['at']).astimezone():%Y-%m-%d %H:%M:%S %Z}",
            *(entry[key] for key in ("action", "via", "project")),
            entry["trace_id"][:12],
            entry["detail"],
        )
        for entry in found["entries"]
    ]
    head = ("WHEN", "ACT", "VIA", "PROJECT", "RUN", "DETAIL")
    typer.echo("\n".join(columns([head, *rows], "<<<<<<")) if rows else "The audit log is empty.")
    if found["next_offset"]:
        typer.echo(f"{len(rows):,} of {found['total']:,}. --limit shows more.")


def _scope(run: str, project: str, everything: bool) -> str:
    if bool(run) + bool(project.strip()) + everything != 1:
        fail("Give one of RUN, --project P and --all.", code=2)
    # With its dots as they are, a project named `..` would be read as a part of the path.
    name = quote(project, safe="").replace(".", "%2E")
    return _run_path(run) if run else "/api/everything" if everything else f"/api/projects/{name}"


def _run_path(run: str) -> str:
    if not (run.isascii() and run.isalnum()):
        fail("Give a run's id, the start of it, or `last`.", code=2)
    return f"/api/runs/{run}"


def _name(trace_id: str, project: str) -> str:
    return f"run {trace_id[:12]}" if trace_id else f"the project {project!r}" if project else "every project"
