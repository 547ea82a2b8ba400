"""`loop-guard alerts test`"""

from typing import Annotated

import typer

from proxy.cli.options import ConfigOption, DataDirOption, data_path, fail

app = typer.Typer(help="Try the webhooks in the policy file.", no_args_is_help=True, rich_markup_mode=None)

USUAL_DASHBOARD_URL = "http://127.0.0.1:4101"


@app.command()
def test(
    name: Annotated[str | None, typer.Argument(help="One webhook. Default: all of them.")] = None,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Send a test alert, once, with this shell's environment variables."""
    import asyncio

    from collector.clock import now_us
    from proxy.addresses import Addresses
    from proxy.alerts.alert import Alert
    from proxy.alerts.delivery import deliver
    from proxy.cli.policy import loaded

    file = loaded(config, must_exist=True)
    webhooks = file.config.alerts
    if not webhooks:
        fail(f"{file.path} has no [alerts.NAME] table.")
    if name is not None and name not in webhooks:
        fail(f"There is no webhook {name!r}. There are: {', '.join(map(repr, webhooks))}.")
    server = Addresses.load(data_path(data_dir))
    dashboard_url, failed = server.dashboard_url if server else USUAL_DASHBOARD_URL, False
    for each in webhooks if name is None else [name]:
        alert = Alert(type="test", at_us=now_us(), message="Alerts reach this webhook.")
        failure = asyncio.run(deliver(webhooks[each], alert, dashboard_url))
        typer.echo(f"Not sent to {each!r}: {failure.cause}." if failure else f"Sent to {each!r}.")
        failed |= failure is not None
    raise typer.Exit(int(failed))
