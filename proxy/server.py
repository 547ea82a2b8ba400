"""Puts the parts together, and takes them apart in the right order."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass

from fastapi import FastAPI

from collector.clock import now_us
from collector.store import Store
from dashboard.app import create_app
from loop_guard.budgets.ledger import LONGEST_US, Ledger
from loop_guard.config.file import PolicyFile
from loop_guard.engine import Engine
from loop_guard.prices import PRICE_FILE, PriceBook
from proxy import chores, cluster, logs
from proxy.addresses import Addresses
from proxy.alerts.watch import alerting
from proxy.control import LiveControl
from proxy.forward import ForwardError
from proxy.forward.front import Forward, ForwardPort
from proxy.gate import Gate, is_exposed
from proxy.keys import api as keys_api
from proxy.keys.office import Office
from proxy.keys.ring import Keyring
from proxy.launch import lending
from proxy.listeners import relaying, showing
from proxy.pipeline import LocalPipeline, Pipeline
from proxy.ports import Ports, open_ports
from proxy.settings import Settings, StartError
from proxy.telemetry import Telemetry
from proxy.tokens import lesser_tokens, main_token


@dataclass(frozen=True, kw_only=True)
class Server:
    addresses: Addresses
    token: str
    store: Store
    policy_file: PolicyFile
    pipeline: Pipeline
    control: LiveControl
    keyring: Keyring
    gate: Gate
    forward: ForwardPort | None


@dataclass(frozen=True)
class _Core:
    pipeline: Pipeline
    control: LiveControl
    warnings: Callable[[], list[str]] = list


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[Server]:
    """Raises `ConfigError`, `StoreError` or `StartError`."""
    policy_file = PolicyFile(settings.config)
    policy_file.load()
    async with AsyncExitStack() as after_the_store:
        with Store(settings.data_dir) as store, open_ports(settings) as ports:
            store.subscribe(logs.log_events)
            async with (
                _assembled(policy_file, store, ports) as (server, app),
                showing(app, ports, after_the_store),
                alerting(server.pipeline.engine, store, ports.addresses.dashboard_url),
                relaying(server.pipeline, server.gate, ports, settings.drain_s),
            ):
                with (
                    chores.doing(chores.watch_policy(policy_file, server.control)),
                    chores.doing(chores.keep_up(server.pipeline)),
                    chores.doing(chores.prune(server.control)),
                    ports.addresses.published(store.data_dir),
                ):
                    yield server


@asynccontextmanager
async def _assembled(
    policy_file: PolicyFile, store: Store, ports: Ports
) -> AsyncIterator[tuple[Server, FastAPI]]:
    """All that stands behind the ports, and the dashboard's app."""
    keyring, addresses, token = Keyring(store.load_keys()), ports.addresses, main_token(store.data_dir)
    async with (
        _core(policy_file, store, keyring, addresses.proxy_url) as core,
        aclosing(_telemetry(core.pipeline, store, addresses.dashboard_url, token)) as telemetry,
        aclosing(Forward(core.pipeline, keyring, addresses.proxy_url, store.data_dir)) as forward,
    ):
        server = Server(
            addresses=addresses,
            token=token,
            store=store,
            policy_file=policy_file,
            pipeline=core.pipeline,
            control=core.control,
            keyring=keyring,
            gate=Gate(keyring, lambda: core.pipeline.engine.config, is_exposed(ports.proxy)),
            forward=await _forward_port(forward, ports),
        )
        yield server, _app(server, core, telemetry, forward)


@asynccontextmanager
async def _core(
    policy_file: PolicyFile, store: Store, keyring: Keyring, proxy_url: str
) -> AsyncIterator[_Core]:
    """Alone, or as the hub of a cluster."""
    if not cluster.redis_url(policy_file.config):
        store.leave_cluster()
        pipeline = LocalPipeline(_engine(policy_file, store), store)
        yield _Core(pipeline, LiveControl(pipeline, store, policy_file, proxy_url))
        return
    cluster.need_redis_client()
    from proxy.cluster.hub import Hub, HubControl

    hub = Hub(policy_file.config, store, keyring)
    async with hub.serving():
        control = HubControl(hub, store, policy_file, proxy_url)
        yield _Core(hub.member.pipeline, control, hub.member.channel.warnings)


def _app(server: Server, core: _Core, telemetry: Telemetry, forward: Forward) -> FastAPI:
    routers = [
        *telemetry.routers(),
        lending.router(server.pipeline.lent_upstreams),
        keys_api.router(Office(server.store, server.keyring)),
        forward.router(),
    ]
    return create_app(
        server.store,
        server.policy_file,
        server.control,
        server.token,
        extra_routers=routers,
        warnings=lambda: core.warnings() + telemetry.copier.warnings(),
        **lesser_tokens(server.token),
    )


def _engine(policy_file: PolicyFile, store: Store) -> Engine:
    config = policy_file.config
    ledger = Ledger(store.spend_since(now_us() - LONGEST_US))
    engine = Engine(config, PriceBook(config.prices, store.data_dir / PRICE_FILE), store, ledger)
    for event in store.load_wide_events():
        engine.note_halt(event)
    return engine


def _telemetry(pipeline: Pipeline, store: Store, dashboard_url: str, token: str) -> Telemetry:
    try:
        return Telemetry(pipeline, store, dashboard_url, token)
    except (ValueError, OSError) as error:
        raise StartError(f"Export cannot start: {error}") from None


async def _forward_port(forward: Forward, ports: Ports) -> ForwardPort | None:
    try:
        return await forward.listen(ports.forward) if ports.forward else None
    except ForwardError as error:
        raise StartError(str(error)) from None
