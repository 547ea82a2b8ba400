"""`serve --proxy-only`: a relay with no store and no pages, whose policy, stops and keys are the hub's."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from msgspec import DecodeError, msgpack

from loop_guard.config.file import PolicyFile
from loop_guard.prices import PRICE_FILE, PriceBook
from proxy import chores
from proxy.addresses import Addresses
from proxy.cluster import URL_VARIABLE, entries, redis_url
from proxy.cluster.member import Member
from proxy.gate import Gate, is_exposed
from proxy.keys.ring import Keyring
from proxy.listeners import relaying
from proxy.ports import Ports, load_tls, open_ports
from proxy.settings import Settings, StartError

log = logging.getLogger("loop_guard")


@dataclass(frozen=True, kw_only=True)
class Node:
    addresses: Addresses
    member: Member


@asynccontextmanager
async def serving_proxy_only(settings: Settings) -> AsyncIterator[Node]:
    """Waits for the hub's policy before it listens. Raises `ConfigError`, `StoreError` or `StartError`."""
    config = PolicyFile(settings.config).load()
    if not redis_url(config):
        raise StartError(f"--proxy-only needs [cluster] redis_url in {settings.config}, or {URL_VARIABLE}.")
    load_tls(settings)  # a bad certificate is told before the wait
    member = Member(config, PriceBook({}, settings.data_dir / PRICE_FILE))
    keyring, informed = Keyring(), asyncio.Event()
    member.channel.on_settings = lambda body: informed.set() if _take_up(body, member, keyring) else None
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(member.connected())
        await stack.enter_async_context(member.joined())
        if not informed.is_set():
            log.warning("Waiting for the hub's policy. Start one `loop-guard serve` on the same Redis.")
            await informed.wait()
        ports = stack.enter_context(open_ports(settings))
        gate = Gate(keyring, lambda: member.engine.config, is_exposed(ports.proxy))
        async with _health(member, ports), relaying(member.pipeline, gate, ports, settings.drain_s):
            with chores.doing(chores.keep_up(member.pipeline)):
                yield Node(addresses=ports.addresses, member=member)


def _take_up(body: bytes, member: Member, keyring: Keyring) -> bool:
    try:
        settings = msgpack.decode(body, type=entries.Settings)
    except DecodeError as error:
        log.error("The hub's policy cannot be read. Is the hub another version? %s", error)
        return False
    engine = member.engine
    engine.config, engine.halts = settings.config, {event.project: event for event in settings.halts}
    engine.prices.set_overrides(settings.config.prices)
    keyring.load(settings.keys)
    member.pipeline.enforce_stops()
    member.pipeline.wake()
    return True


@asynccontextmanager
async def _health(member: Member, ports: Ports) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        """200 also without Redis: every proxy would fail together, and calls with no budget still pass."""
        channel = member.channel
        redis = "down" if channel.problem else "ok" if channel.ready else "empty"
        waiting = {"unsent_bytes": channel.queued_bytes, "records_lost": member.recorder.records_lost}
        return web.json_response({"status": "ok", "redis": redis} | waiting)

    app = web.Application()
    app.router.add_get("/healthz", healthz)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, ports.dashboard, ssl_context=ports.context).start()
    try:
        yield
    finally:
        await runner.cleanup()
