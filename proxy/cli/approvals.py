"""`loop-guard approvals`, `approve` and `deny`."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from proxy.cli.options import DataDirOption, JsonOption, data_path, fail

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="From `loop-guard approvals`, or its start.")]


def approvals(as_json: JsonOption = False, data_dir: DataDirOption = None) -> None:
    """List the tool calls that wait for approval."""
    from proxy.cli.remote import need_server

    found = need_server(data_path(data_dir)).get("/api/approvals")
    if as_json:
        typer.echo(json.dumps(found, indent=2))
    else:
        blocks = ["\n".join(_lines(held)) for held in found["approvals"]]
        typer.echo("\n\n".join(blocks) or "Nothing waits for approval.")


def approve(id: IdArgument, data_dir: DataDirOption = None) -> None:
    """Let a held tool call through to the agent."""
    _decide(id, "approve", data_dir)
    typer.echo("Approved.")


def deny(id: IdArgument, data_dir: DataDirOption = None) -> None:
    """Refuse a held tool call, and stop its run."""
    run = _decide(id, "deny", data_dir)["trace_id"][:12]
    typer.echo(f"Denied. The run is stopped until `loop-guard resume {run}`.")


def _decide(given: str, decision: str, data_dir: Path | None) -> Any:
    from proxy.cli.remote import need_server

    server = need_server(data_path(data_dir))
    found = [held for held in server.get("/api/approvals")["approvals"] if held["id"].startswith(given)]
    if not given or not found:
        fail(
            f"No call waits under the id {given!r}. Unless it was decided already, or its time ran out, "
            "`loop-guard approvals` has its id."
        )
    if len(found) > 1:
        fail(f"More than one id starts with {given}. Give more of it.")
    server.request("POST", f"/api/approvals/{found[0]['id']}/{decision}")
    return found[0]


def _lines(held: Any) -> Iterator[str]:
    """Arguments are shown whole, behind a bar, so that none of their lines can pass for one of ours."""
    from dashboard.wording import relative, visible
    from proxy.logs import printable

    deadline = relative(datetime.fromisoformat(held["deadline"]))
    where = f"run {held['trace_id'][:12]}, step {held['step']:,}, project {held['project']}"
    yield printable(f"{held['id']}  {where}; denied {deadline}")
    yield printable(f"  {held['reason']}")
    for call in held["calls"]:
        yield printable(f"  {visible(call['name'])}")
        yield from (printable(f"    | {line}") for line in visible(call["arguments"]).split("\n"))
