"""The real server in front of the scripted provider: in the test's own loop, or as a process."""

import asyncio
import json
import os
import signal
import sys
from contextlib import AsyncExitStack
from dataclasses import dataclass

import aiohttp

from loop_guard.config.upstreams import built_in
from proxy.addresses import Addresses, read_token

KEY = "sk-test-0123456789abcdef0123456789"
MODEL = "mock-model"
COMMAND = (sys.executable, "-m", "proxy")
PRICES = f"""
[prices."{MODEL}"]
input = 3
output = 15
cache_read = 0.3
cache_write = 3.75
"""


@dataclass
class Got:
    """A reply as the client got it."""

    status: int
    headers: dict
    body: bytes

    @property
    def trace_id(self):
        return self.headers.get("x-loop-guard-trace-id")

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json["error"]["message"]


class Proxy:
    """Every built-in upstream, and one named `mock`, leads to the scripted provider."""

    def __init__(self, folder, provider, http):
        self.provider, self.http = provider, http
        self.config, self.data_dir = folder / "loop-guard.toml", folder / "data"
        self.server = self.process = self.addresses = None
        self._stack = AsyncExitStack()
        self._ports = (0, 0)
        self.write_policy("")

    def write_policy(self, policy):
        upstreams = "".join(
            f'[upstreams.{name}]\nurl = "{self.provider.url}"\n' for name in [*built_in(), "mock"]
        )
        self.config.write_text(f"{policy}\n{upstreams}{PRICES}", encoding="utf-8")

    def set_policy(self, policy):
        """In force at once, in a server that was started with `start`."""
        self.write_policy(policy)
        self.server.policy_file.load()
        self.server.control.take_up_policy("file")

    async def start(self, **settings):
        from proxy.server import serving  # slow, and most tests need no server
        from proxy.settings import Settings

        port, dashboard_port = self._ports
        where = {
            "config": self.config,
            "data_dir": self.data_dir,
            "port": port,
            "dashboard_port": dashboard_port,
        }
        self.server = await self._stack.enter_async_context(
            serving(Settings(**{"drain_s": 0.2} | where | settings))
        )
        self._note(self.server.addresses)

    async def spawn(self, *arguments, **environment):
        """As a process, whose output is in `log`."""
        self.log = self.data_dir.with_name("serve.log")
        places = ["--config", self.config, "--data-dir", self.data_dir]
        ports = ["--port", str(self._ports[0]), "--dashboard-port", str(self._ports[1])]
        with self.log.open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *COMMAND,
                "serve",
                *places,
                *ports,
                *arguments,
                stdout=log,
                stderr=log,
                env=os.environ | environment,
            )
        async with asyncio.timeout(60):
            while (found := Addresses.load(self.data_dir)) is None or found.pid != self.process.pid:
                assert self.process.returncode is None, self.log.read_text()
                await asyncio.sleep(0.02)
        self._note(found)

    async def stop(self, how=signal.SIGKILL):
        """`how` is for a process. A server in the test's loop always shuts down in order."""
        if self.process and self.process.returncode is None:
            self.process.send_signal(how)
            await self.process.wait()
        await self._stack.aclose()

    async def restart(self):
        await self.stop()
        await (self.spawn() if self.process else self.start())

    def url(self, path="", project=None, run=None, upstream="mock"):
        prefix = (f"/p/{project}" if project else "") + (f"/r/{run}" if run else "")
        return f"{self.addresses.proxy_url}{prefix}/{upstream}{path}"

    async def post(self, body, path="/v1/chat/completions", headers=None, **where):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"} | (headers or {})
        async with self.http.post(self.url(path, **where), data=data, headers=headers) as reply:
            return Got(reply.status, reply.headers, await reply.read())

    async def api(self, path, method="GET", **arguments):
        headers = {"authorization": f"Bearer {self.token}"} | arguments.pop("headers", {})
        url = self.addresses.dashboard_url + path
        async with self.http.request(method, url, headers=headers, **arguments) as reply:
            return Got(reply.status, reply.headers, await reply.read())

    async def run(self, trace_id):
        if self.server and not self.process:
            await asyncio.to_thread(self.server.store.flush)
        got = await self.api(f"/api/runs/{trace_id}")
        assert got.status == 200, got.body
        return got.json

    async def runs(self):
        return (await self.api("/api/runs")).json["runs"]

    @property
    def pipelines(self):
        """Those that take the test's calls."""
        return [self.server.pipeline]

    async def idle(self):
        """Returns when no call is in flight."""
        await until(lambda: not self.server.pipeline.calls)

    async def command(self, *arguments, **environment):
        """Runs the command line on this server's files. Gives exit code, output and errors."""
        places = {"LOOP_GUARD_CONFIG": str(self.config), "LOOP_GUARD_DATA_DIR": str(self.data_dir)}
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            *COMMAND, *arguments, env=os.environ | places | environment, **pipes
        )
        output, errors = await process.communicate()
        return process.returncode, output.decode(), errors.decode()

    def _note(self, addresses):
        self.addresses, self.token = addresses, read_token(self.data_dir)
        self._ports = tuple(
            int(url.rpartition(":")[2]) for url in (addresses.proxy_url, addresses.dashboard_url)
        )


def spans(run, kind):
    return [span for span in run["spans"] if span["kind"] == kind]


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


def client_session():
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(total=60))
