"""A real Redis on a free loopback port, a hub, and proxies that take calls in turn."""

import asyncio
import os
import re
import shutil
import signal
import socket
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count

import pytest
from msgspec.structs import replace
from redis import RedisError
from redis.asyncio import Redis

from proxy.addresses import Addresses
from tests.support.server import COMMAND, Proxy, until

PASSWORD = "redis-password-0123456789"
LEASE_S = 1.5


class RedisServer:
    def __init__(self, folder, *options):
        if not shutil.which("redis-server"):
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("redis-server is not installed")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.options, self.process = folder / "redis", options, None
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self.client = Redis.from_url(self.url)

    async def start(self):
        self.folder.mkdir(exist_ok=True)
        where = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self.folder, "--logfile", "log"]
        keeping = ["--requirepass", PASSWORD, "--save", "", "--appendonly", "yes", *self.options]
        self.process = await asyncio.create_subprocess_exec("redis-server", *where, *keeping)
        async with asyncio.timeout(20):
            while True:
                with suppress(RedisError):
                    return await self.client.dbsize()
                await asyncio.sleep(0.01)

    async def kill(self):
        await self.client.aclose()
        if self.process.returncode is None:
            self.process.kill()
            await self.process.wait()

    async def come_back_empty(self):
        await self.kill()
        shutil.rmtree(self.folder)
        await self.start()

    def on_disk(self):
        """All that was ever written to it."""
        return b"".join(path.read_bytes() for path in self.folder.glob("appendonlydir/*"))


class Node(Proxy):
    """`serve --proxy-only`. Its own file names Redis and nothing else."""

    def __init__(self, folder, hub):
        folder.mkdir()
        self._table = hub.table
        super().__init__(folder, hub.provider, hub.http)

    def write_policy(self, policy):
        self.config.write_text(self._table)

    async def start(self):
        from proxy.cluster.node import serving_proxy_only
        from proxy.settings import Settings

        where = {
            "config": self.config,
            "data_dir": self.data_dir,
            "port": self._ports[0],
            "dashboard_port": 0,
        }
        node = await self._stack.enter_async_context(serving_proxy_only(Settings(**where, drain_s=0.2)))
        self.member = node.member
        self._note(node.addresses)

    async def spawn(self):
        self.log = self.config.with_name("serve.log")
        places = [
            "--config",
            self.config,
            "--data-dir",
            self.data_dir,
            "--port",
            "0",
            "--dashboard-port",
            "0",
        ]
        with self.log.open("wb") as log:
            arguments = ["serve", "--proxy-only", *places]
            self.process = await asyncio.create_subprocess_exec(*COMMAND, *arguments, stdout=log, stderr=log)

        def announced():
            assert self.process.returncode is None, self.log.read_text()
            return re.search(r"Proxy +(\S+)\nHealth +(\S+)/healthz", self.log.read_text())

        self.addresses = Addresses(*(await until(announced, 60)).groups(), self.process.pid)

    async def health(self):
        async with self.http.get(f"{self.addresses.dashboard_url}/healthz") as reply:
            return await reply.json()


class Hub(Proxy):
    def __init__(self, folder, provider, http, redis, lease_s=LEASE_S):
        self.redis = redis
        self.table = f'[cluster]\nredis_url = "{redis.url}"\nlease_seconds = {lease_s}\n'
        super().__init__(folder, provider, http)

    def write_policy(self, policy):
        super().write_policy(f"{policy}\n{self.table}")

    async def api(self, path, *arguments, **options):
        if path != "/api/budgets":
            await super().api("/api/budgets")  # which takes what waits in Redis
            if self.server and not self.process:
                await asyncio.to_thread(self.server.store.flush)
        return await super().api(path, *arguments, **options)

    async def budget(self):
        (budget,) = (await self.api("/api/budgets")).json["budgets"]
        return budget


class Cluster(Hub):
    """It stands where a test has one proxy. Calls go to its two nodes in turn, and all else to the hub."""

    def __init__(self, folder, *arguments, **settings):
        super().__init__(folder, *arguments, **settings)
        self.nodes = [Node(folder / name, self) for name in ("a", "b")]
        self._turns = count()

    async def start(self, **settings):
        await super().start(**settings)
        for node in self.nodes:
            await node.start()

    async def stop(self, how=signal.SIGKILL):
        for node in self.nodes:
            await node.stop(how)
        await super().stop(how)

    def set_policy(self, policy):
        """A node hears of it a moment later. Tests do not wait, so it is handed over as well."""
        super().set_policy(policy)
        for member in [node.member for node in self.nodes if not node.process]:
            member.engine.config = replace(self.server.policy_file.config)
            member.engine.prices.set_overrides(member.engine.config.prices)

    def url(self, *arguments, **where):
        return self.nodes[next(self._turns) % len(self.nodes)].url(*arguments, **where)

    @property
    def pipelines(self):
        return [node.member.pipeline for node in self.nodes]

    async def idle(self):
        await until(lambda: not any(pipeline.calls or pipeline.tasks for pipeline in self.pipelines))


@asynccontextmanager
async def unstarted_cluster(folder, provider, http, *options, **settings):
    redis = RedisServer(folder, *options)
    async with AsyncExitStack() as stack:
        await redis.start()
        stack.push_async_callback(redis.kill)
        cluster = Cluster(folder, provider, http, redis, **settings)
        stack.push_async_callback(cluster.stop)
        yield cluster
