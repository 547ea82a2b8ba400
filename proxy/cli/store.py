"""Care of the store while no server has it open."""

import typer

from proxy.cli.options import DataDirOption, data_path, fail


def compact(data_dir: DataDirOption = None) -> None:
    """Give back the disk space of what was deleted or pruned. Stop the server first."""
    from collector import copies
    from collector.errors import StoreError

    try:
        before, after = copies.compact(data_path(data_dir))
    except StoreError as error:
        fail(error)
    typer.echo(f"The store took {before / 1e6:,.1f} MB and now takes {after / 1e6:,.1f} MB.")
