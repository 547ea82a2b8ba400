"""The command line. Each command has a module, and imports what is heavy only when it runs."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from proxy.cli import (
    alerts,
    approvals,
    backtest,
    budgets,
    demo,
    export,
    imports,
    keys,
    policy,
    prices,
    run,
    runs,
    serve,
    steer,
    store,
)
from proxy.cli.open import open_dashboard

app = typer.Typer(
    help="Trace, price and guard AI agent loops through one proxy URL.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(serve.serve)
app.command(context_settings=run.SETTINGS)(run.run)
app.command()(runs.runs)
app.command()(runs.show)
app.command()(demo.demo)
app.command("open")(open_dashboard)
app.command()(steer.stop)
app.command()(steer.resume)
app.command()(approvals.approvals)
app.command()(approvals.approve)
app.command()(approvals.deny)
app.command()(steer.handoff)
app.command()(steer.audit)
app.command()(budgets.budgets)
app.add_typer(alerts.app, name="alerts")
app.add_typer(keys.app, name="keys")
app.command()(policy.init)
app.add_typer(policy.app, name="policy")
app.command()(prices.prices)
app.command("import")(imports.import_runs)
app.command()(backtest.backtest)
app.command()(export.export)
app.command()(export.sql)
app.command()(store.delete)
app.command()(store.backup)
app.command()(store.compact)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"loop-guard {version('loop-guard')}")
        raise typer.Exit


@app.callback()
def _before_a_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the program's own options from this signature."""


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # a pipe on Windows cannot encode every title
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="loop-guard")
