"""`loop-guard keys`"""

import json
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from proxy.cli.options import DataDirOption, JsonOption, data_path, fail

if TYPE_CHECKING:
    from proxy.keys.office import Office

app = typer.Typer(help="Make, list and revoke project keys.", no_args_is_help=True)


@app.command()
def create(
    project: Annotated[str, typer.Argument(help="The project of every call with this key.")],
    name: Annotated[str, typer.Option(metavar="TEXT", help="Who or what it is for.")] = "",
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
) -> None:
    """Make a key, and print it this once."""
    wanted = {"project": project, "name": name}
    made = _ask(data_dir, "POST", "", wanted, lambda office: office.create(project, name, "cli"))
    typer.echo(json.dumps(made, indent=2) if as_json else made["key"])
    if not as_json:
        note = f'This key, {made["id"]}, is for the project "{made["project"]}". It cannot be shown again.'
        typer.echo(note, err=True)
        typer.echo("In place of an API key, it works with each upstream that has a key_env.", err=True)


@app.command("list")
def list_keys(as_json: JsonOption = False, data_dir: DataDirOption = None) -> None:
    """List the keys, revoked ones too."""
    from proxy.cli.run_text import columns

    found = _ask(data_dir, "GET", "", None, lambda office: {"keys": office.keys()})
    rows = [
        (key["id"], key["project"], key["name"], _local(key["created_at"]), _local(key["revoked_at"]))
        for key in found["keys"]
    ]
    if as_json:
        typer.echo(json.dumps(found, indent=2))
    elif rows:
        typer.echo("\n".join(columns([("ID", "PROJECT", "NAME", "CREATED", "REVOKED"), *rows], "<<<<<")))
    else:
        typer.echo("There are no keys. Make one with `loop-guard keys create PROJECT`.")


@app.command()
def revoke(
    id: Annotated[str, typer.Argument(help="The key's id, or the key itself.")],
    data_dir: DataDirOption = None,
) -> None:
    """Refuse the key from now on."""
    from proxy.keys.ring import ID_CHARS

    if not id.replace("_", "").isalnum():
        fail("That is not a key's id. `loop-guard keys list` shows the ids.")
    key = _ask(data_dir, "POST", f"/{id[:ID_CHARS]}/revoke", None, lambda office: office.revoke(id, "cli"))
    typer.echo(f'Revoked {key["id"]} of the project "{key["project"]}".')


def _ask(
    data_dir: Path | None, method: str, path: str, body: object, directly: Callable[["Office"], object]
) -> Any:
    import msgspec

    from proxy.cli.remote import Remote, server_or_store

    with server_or_store(data_path(data_dir)) as source:
        if isinstance(source, Remote):
            return source.request(method, f"/api/keys{path}", json=body).json()
        from collector.queries.reading import NotFound
        from dashboard.control import Refused
        from proxy.keys.office import Office
        from proxy.keys.ring import Keyring

        try:
            return msgspec.to_builtins(directly(Office(source, Keyring(source.load_keys()))))
        except (NotFound, Refused) as error:
            fail(error)


def _local(moment: str | None) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M}" if moment else ""
