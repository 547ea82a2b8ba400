"""`loop-guard open`: the dashboard in a browser, signed in."""

from typing import Annotated

import typer

from proxy.cli.options import DataDirOption, data_path


def open_dashboard(
    run: Annotated[str, typer.Argument(metavar="[RUN]", help="The start of a run's id, or `last`.")] = "",
    only_print: Annotated[bool, typer.Option("--print", help="Print the link, and open nothing.")] = False,
    data_dir: DataDirOption = None,
) -> None:
    """Open the dashboard in your browser, signed in."""
    import webbrowser
    from urllib.parse import quote

    from proxy.cli.remote import need_server

    server = need_server(data_path(data_dir))
    # Either request shows a wrong token or id here, and not in the browser.
    found = server.get(f"/api/runs/{quote(run, safe='')}" if run else "/api/runs", limit=1)
    link = server.link(f"/runs/{found['trace_id']}" if run else "/")
    if only_print or not webbrowser.open(link):
        typer.echo(link)
