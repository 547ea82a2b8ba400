"""What the commands share: where files live, and how a command fails."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        envvar="LOOP_GUARD_CONFIG",
        metavar="FILE",
        help="The policy file. Default: loop-guard.toml in your config folder.",
    ),
]
DataDirOption = Annotated[
    Path | None,
    typer.Option(
        "--data-dir",
        envvar="LOOP_GUARD_DATA_DIR",
        metavar="DIR",
        help="Where runs are stored. Default: your data folder.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def config_path(given: Path | None) -> Path:
    """Never the working folder by default, since an agent can write there."""
    from platformdirs import user_config_path

    return (given or user_config_path("loop-guard") / "loop-guard.toml").expanduser().absolute()


def data_path(given: Path | None) -> Path:
    from platformdirs import user_data_path

    return (given or user_data_path("loop-guard")).expanduser().absolute()


def used_data_path(given: Path | None) -> Path:
    """For a command that only reads: a mistyped folder must not pass for one with no runs."""
    path = data_path(given)
    if given and not path.is_dir():
        fail(f"There is no data folder at {path}.")
    return path


def fail(message: object, code: int = 1) -> NoReturn:
    typer.echo(f"loop-guard: {message}", err=True)
    raise typer.Exit(code)
