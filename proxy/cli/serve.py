"""`loop-guard serve`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import ConfigOption, DataDirOption, config_path, data_path, fail

if TYPE_CHECKING:
    from proxy.forward.front import ForwardPort
    from proxy.server import Server
    from proxy.settings import Settings


def serve(
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port for agents.")] = 4100,
    dashboard_port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port for pages and the API.")
    ] = 4101,
    forward_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="A port for agents that take only HTTPS_PROXY.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A PEM certificate, for HTTPS on both ports.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its private key.")] = None,
    proxy_only: Annotated[
        bool, typer.Option("--proxy-only", help="Join a cluster with no store and no dashboard.")
    ] = False,
    log_json: Annotated[
        bool, typer.Option("--log-json", help="Log one JSON object a line, as LOOP_GUARD_LOG_JSON=1 does.")
    ] = False,
) -> None:
    """Run the proxy and the dashboard."""
    from collector.store import StoreError
    from loop_guard.config.file import ConfigError
    from proxy import logs, running
    from proxy.launch import LaunchError, standby
    from proxy.settings import Settings, StartError

    if config and not config_path(config).exists():
        fail(
            f"{config_path(config)} does not exist. Write a starter with `loop-guard init --config {config}`."
        )
    settings = Settings(
        config=config_path(config),
        data_dir=data_path(data_dir),
        host=host,
        port=port,
        dashboard_port=dashboard_port,
        forward_port=forward_port,
        tls_cert=tls_cert,
        tls_key=tls_key,
    )
    logs.set_up(log_json)
    try:
        if proxy_only:
            return running.run(_serve_proxy_only(settings))
        standby.make_way(settings.data_dir)
        running.run(_serve(settings))
    except (ConfigError, LaunchError, StoreError, StartError) as error:
        fail(error)


async def _serve_proxy_only(settings: "Settings") -> None:
    from proxy.cluster import need_redis_client
    from proxy.running import told_to_stop

    if settings.forward_port is not None:
        fail("--forward-port works only on a cluster's hub, not with --proxy-only.")
    need_redis_client()
    from proxy.cluster.node import serving_proxy_only

    async with serving_proxy_only(settings) as node:
        stop = told_to_stop()  # not sooner: a signal must end the wait for the hub
        typer.echo(
            f"Proxy      {node.addresses.proxy_url}\nHealth     {node.addresses.dashboard_url}/healthz"
        )
        await stop.wait()


async def _serve(settings: "Settings") -> None:
    from proxy.running import told_to_stop
    from proxy.server import serving

    stop = told_to_stop()
    async with serving(settings) as server:
        typer.echo(_welcome(server, settings))
        await stop.wait()
        if count := len(server.pipeline.calls):
            typer.echo(
                f"Waiting up to {settings.drain_s:g} s for calls in flight ({count}). Ctrl-C again ends them."
            )


def _forward_lines(port: "ForwardPort") -> list[str]:
    return [f"or give it HTTPS_PROXY={port.url}, and have it trust {port.ca_file}"]


def _welcome(server: "Server", settings: "Settings") -> str:
    from proxy.addresses import BASE_URL_VARIABLES, base_urls

    urls = base_urls(server.addresses.proxy_url, server.policy_file.config)
    # A token that came from the environment belongs to a deployment, whose logs others read.
    token = "$LOOP_GUARD_TOKEN" if os.environ.get("LOOP_GUARD_TOKEN") else server.token
    absent = "" if settings.config.exists() else " (none yet: the defaults apply)"
    return "\n".join(
        [
            f"Dashboard  {server.addresses.link(token)}",
            f"Policy     {settings.config}{absent}",
            f"Data       {settings.data_dir}",
            "",
            "Point an agent here:",
            *(f"  export {variable}={urls[name]}" for variable, name in BASE_URL_VARIABLES.items()),
            *(_forward_lines(server.forward) if server.forward else []),
            *["Every call needs a key from `loop-guard keys create PROJECT`."] * server.gate.requires_key,
            "",
        ]
    )
