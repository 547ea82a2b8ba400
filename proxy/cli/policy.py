"""`loop-guard init` and `loop-guard policy`. They work on the file, which a running server reloads."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import ConfigOption, DataDirOption, JsonOption, config_path, data_path, fail

if TYPE_CHECKING:
    from loop_guard.config.file import PolicyFile

app = typer.Typer(help="Check, show and change the policy file.", no_args_is_help=True, rich_markup_mode=None)

ProjectArgument = Annotated[
    str, typer.Argument(metavar="PROJECT", help="A project, or `defaults` or `total` for those tables.")
]


def init(config: ConfigOption = None) -> None:
    """Write a short, commented policy file to start from."""
    from importlib.resources import files

    path = config_path(config)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(files("loop_guard.config").joinpath("starter.toml").read_bytes())
    except OSError as error:
        fail(
            f"{path} exists already, and is left as it is."
            if path.is_file()
            else f"cannot write {path}: {error}"
        )
    typer.echo(f"Wrote {path}\nIt gives each project a budget of $50 a day.")


@app.command()
def check(config: ConfigOption = None, data_dir: DataDirOption = None) -> None:
    """Find mistakes in the policy file. Exits with 1 if there is one."""
    from loop_guard.config.errors import nearest, quoted, show_path
    from loop_guard.prices import PRICE_FILE, PriceBook

    file = loaded(config, must_exist=True)
    price_list = PriceBook({}, data_path(data_dir) / PRICE_FILE).warm()
    known = [provider.id for provider in price_list.providers]
    for name, upstream in file.config.upstreams.items():
        if upstream.provider and not price_list.has_provider(upstream.provider):
            near = nearest(upstream.provider, known)
            advice = f"Did you mean {quoted(near)}?" if near else f"It has {', '.join(known)}"
            key = f"{show_path(('upstreams', name, 'provider'))} = {quoted(upstream.provider)}"
            fail(f"{file.path}: {key}: the price list has no such provider. {advice}")
    if file.is_blank:
        typer.echo("The file is empty, so a running server keeps the policy that it had.", err=True)
    projects = ", ".join(show_path((name,)) for name in file.config.projects) or "none"
    typer.echo(f"{file.path} is valid. Projects with an entry: {projects}")


@app.command()
def show(
    project: ProjectArgument = "default", config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Show the values in force for a project, and where each comes from."""
    import msgspec

    from loop_guard.config.describe import show_setting

    file = loaded(config, must_exist=config is not None)
    table = file.table(project)
    settings = file.sources(table)
    _note_no_entry(file, table)
    if as_json:
        typer.echo(msgspec.json.format(msgspec.json.encode(settings)).decode())
        return
    rows = [
        (key if key.isprintable() else repr(key), show_setting((key,), setting.value), setting.origin)
        for key, setting in settings.items()
    ]
    key_width, value_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for key, value, origin in rows:
        typer.echo(f"{key:<{key_width}}  {value:<{min(value_width, 30)}}  {origin}")


# Without this setting, a negative amount would be refused as an unknown option.
@app.command("set", context_settings={"ignore_unknown_options": True})
def set_key(
    project: ProjectArgument,
    key: Annotated[str, typer.Argument(metavar="KEY", help="Such as max_steps, or tools.NAME.action.")],
    value: Annotated[str, typer.Argument(metavar="VALUE", help="`none` lifts a limit. '' removes the key.")],
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Change one key, keeping the file's comments."""
    from contextlib import suppress

    from loop_guard.config.file import ConfigError, PolicyFile, describe_changes

    file = PolicyFile(config_path(config))
    with suppress(ConfigError):  # This change may be the one that mends the file.
        file.load()
    before, was_broken, table = file.config, file.error is not None, file.table(project)
    if file.is_blank and _set_by_server(file, data_path(data_dir), table, {key: value}):
        typer.echo(f"Saved {file.path}: the policy that the running server had in force, with this change.")
        return
    if not was_broken:
        _note_no_entry(file, table)
    try:
        after = file.set(table, {key: value})
    except ConfigError as error:
        fail(f"nothing was saved: {error}")
    if not was_broken:
        typer.echo(
            "\n".join(describe_changes(before, after)) or "The values in force are the same as before."
        )
    typer.echo(f"Saved {file.path}")


def _set_by_server(file: "PolicyFile", data_dir: Path, table: str, changes: dict[str, str]) -> bool:
    """A server keeps its limits when their file is emptied, and one change must not lift the rest."""
    from urllib.parse import quote

    from proxy.cli.remote import find_server

    server = find_server(data_dir)
    if server is None or Path(server.addresses.config).resolve() != file.path.resolve():
        return False
    server.request("PATCH", f"/api/policies/{quote(table, safe='')}", json={"changes": changes})
    return True


def loaded(config: Path | None, must_exist: bool) -> "PolicyFile":
    from loop_guard.config.file import ConfigError, PolicyFile

    file = PolicyFile(config_path(config))
    try:
        file.load()
    except ConfigError as error:
        fail(error)
    if must_exist and not file.path.exists():
        fail(f"there is no policy file at {file.path}. `loop-guard init` writes one.")
    return file


def _note_no_entry(file: "PolicyFile", table: str) -> None:
    from loop_guard.config.errors import quoted
    from loop_guard.config.file import DEFAULTS, TOTAL, near_project
    from loop_guard.config.schema import project_name

    if table not in (DEFAULTS, TOTAL) and project_name(table) not in file.config.projects:
        near = near_project(file.config, table)
        advice = f" Did you mean {quoted(near)}?" if near else ""
        typer.echo(f"Note: {quoted(table)} has no entry so far, and gets [defaults].{advice}", err=True)
