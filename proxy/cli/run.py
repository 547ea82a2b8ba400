"""`loop-guard run`"""

import os
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import ConfigOption, DataDirOption, config_path, data_path, fail

if TYPE_CHECKING:
    from proxy.launch.pointing import Launch
    from proxy.launch.routing import Routing

STOPPED = 122
NOT_SET_UP = 125
NOT_RUNNABLE = 126
NOT_FOUND = 127
SETTINGS = {"allow_interspersed_args": False}
"""From the command's name on, every option is the command's."""

_NO_CALL = """\
loop-guard: no model call came through, so nothing was recorded or limited. If the command did call a model:
  - its code or its own settings may name a base URL, which wins over {variables};
  - it may use a provider or a sign-in that reads none of those (Bedrock, a subscription);
  - it may run in a container or on another machine, which cannot reach {proxy_url};
  - it may lack a project key that the server needs.
docs/clients.md has the setting for each client, and docs/forward-proxy.md covers those that have none."""


def _amount(usd: float | None) -> float | None:
    if usd is not None and not 0 <= usd <= 1e8:  # NaN too, which would be no limit at all
        raise typer.BadParameter("give an amount from 0 to 100,000,000")
    return usd and abs(usd)


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    project: Annotated[str | None, typer.Option(metavar="P", help="Whose policy applies.")] = None,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", callback=_amount, help="The most that the run may cost.")
    ] = None,
    max_steps: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=10**8, help="The most model calls that it may make.")
    ] = None,
    forward: Annotated[
        bool, typer.Option("--forward", help="Also catch calls whose base URL cannot be changed.")
    ] = False,
    linger: Annotated[
        int,
        typer.Option(
            metavar="SECONDS",
            min=0,
            envvar="LOOP_GUARD_LINGER_SECONDS",
            help="How long a server that this starts stays up once it is unused.",
        ),
    ] = 1800,
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Run a command behind the proxy, as one run.

    Uses the running server, or starts one. --budget and --max-steps can only tighten the policy.
    Exits with the command's code, or with 122 when a guard stopped the run.
    """
    from proxy.cli.remote import need_server
    from proxy.launch import LaunchError, forwarding, pointing, routing, standby

    folder = data_path(data_dir)
    with ExitStack() as stack:
        try:
            if config and not config_path(config).exists():
                raise LaunchError(f"{config_path(config)} does not exist.")
            stack.enter_context(standby.server_for(folder, config_path(config), config is not None, linger))
            had = pointing.base_urls_in(os.environ).items()
            chosen = routing.choose_run(need_server(folder), had, project, budget, max_steps)
            launch = pointing.point(command, os.environ, chosen.route)
            launch = forwarding.through_forward_proxy(launch, chosen) if forward else launch
        except LaunchError as error:
            if forward:  # a server without the extra would refuse the next try too, from any environment
                stack.close()
                with suppress(LaunchError):
                    standby.make_way(folder)
            fail(error, NOT_SET_UP)
        except typer.Exit:
            raise typer.Exit(NOT_SET_UP) from None
        code = _run_command(launch)
        try:
            stopped = _sum_up(chosen, folder)
        except (typer.Exit, OSError):  # the server or the terminal is gone; the command's code still counts
            stopped = False
    if code == -signal.SIGINT:  # only then does a shell leave its loop
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    raise typer.Exit(STOPPED if stopped else code if code >= 0 else 128 - code)


def _run_command(launch: "Launch") -> int:
    from proxy.launch.child import run_to_end

    try:
        return run_to_end(launch)
    except FileNotFoundError:
        fail(f"{launch.argv[0]}: command not found", NOT_FOUND)
    except OSError as error:
        fail(f"{launch.argv[0]}: {error.strerror}", NOT_RUNNABLE)


def _sum_up(chosen: "Routing", folder: Path) -> bool:
    """On stderr, since the output is the command's. True when a guard stopped the run."""
    from loop_guard.run_ids import FLAGS, own_limit
    from proxy.addresses import BASE_URL_VARIABLES
    from proxy.cli import run_text
    from proxy.launch.standby import is_standby

    server, found = chosen.server, chosen.recorded()
    if found is None:
        variables = ", ".join(BASE_URL_VARIABLES)
        typer.echo(_NO_CALL.format(variables=variables, proxy_url=server.addresses.proxy_url), err=True)
        return False
    page, short_id = f"/runs/{found['trace_id']}", found["trace_id"][:12]
    lines = ["", f"loop-guard: {run_text.ending(found)}", *run_text.totals(found), *run_text.findings(found)]
    if stopped := found["state"] == "stopped":
        again = f"`loop-guard handoff {short_id}` sums it up. Running the command again begins a new run."
        lines += [] if chosen.nested else [run_text.row("Next", again)]
        if own_limit(rule := found["stop_reason"], chosen.run_id) is not None:
            higher = f"A higher {FLAGS[rule]} allows more, up to any {rule} in the policy."
            lines.append(run_text.row("", higher))
    # A log is read by others, and an outer run's agent may read this one's output.
    signed_in = sys.stderr.isatty() and not chosen.nested and not os.environ.get("LOOP_GUARD_TOKEN")
    link = server.link(page) if signed_in else f"{server.addresses.dashboard_url}{page}"
    lines.append(run_text.row("Page", link if signed_in else f"{link} (`loop-guard open` signs you in)"))
    if is_standby(folder, server.addresses):
        later = f"`loop-guard show {short_id}` or `loop-guard serve`"
        lines.append(run_text.row("", f"This server stops when it is unused. After that: {later}."))
    typer.echo("\n".join(lines), err=True)
    return bool(stopped)
