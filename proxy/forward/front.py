"""The forward proxy's ports: the one that `serve` is given, and one that opens when `run` first asks."""

import asyncio
import socket
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import APIRouter
from yarl import URL

from dashboard.control import Refused
from proxy.forward import FOLDER, ForwardError, check_installed
from proxy.forward.routes import Routes
from proxy.gate import is_exposed
from proxy.keys.ring import Keyring
from proxy.pipeline import Pipeline
from proxy.ports import BACKLOG, url_of

if TYPE_CHECKING:
    from proxy.forward.connection import Connection


CLOSING_S = 0.5


@dataclass
class ForwardPort:
    url: str
    ca_file: str
    """The certificate that a client must trust."""


class Forward:
    """Until a port is asked for, it imports and does nothing."""

    def __init__(self, pipeline: Pipeline, keyring: Keyring, relay_url: str, data_dir: Path) -> None:
        self._routes = Routes(lambda: pipeline.engine.config, pipeline.lent_upstreams)
        self._keyring, self._relay, self._folder = keyring, URL(relay_url), data_dir / FOLDER
        self._loop, self._opening = asyncio.get_running_loop(), asyncio.Lock()
        self._servers: list[asyncio.Server] = []
        self._connections: dict[Connection, asyncio.Task[None]] = {}
        self._for_runs: ForwardPort | None = None

    async def listen(self, listener: socket.socket, needs_run: bool = False) -> ForwardPort:
        """Raises `ForwardError`."""
        check_installed()
        await asyncio.to_thread(import_module, "proxy.forward.connection")  # slow, and calls may be in flight
        from proxy.forward import interception
        from proxy.forward.connection import Connection, Port

        try:
            authority, ca_file = await asyncio.to_thread(interception.load_authority, self._folder)
        except (OSError, ValueError) as error:
            raise ForwardError(
                f"The certificate authority in {self._folder} cannot be used ({error}). "
                "Remove that folder to have a new one made."
            ) from None
        options, tls = await interception.set_up(authority)
        port = Port(
            options=options,
            tls=tls,
            routes=self._routes,
            relay=self._relay,
            keyring=self._keyring,
            exposed=is_exposed(listener),
            needs_run=needs_run,
        )

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            connection = Connection(reader, writer, port)
            task = self._connections[connection] = asyncio.create_task(connection.handle_client())
            task.add_done_callback(lambda _: self._connections.pop(connection))

        self._servers.append(await asyncio.start_server(accept, sock=listener.dup(), backlog=BACKLOG))
        return ForwardPort(url_of(listener, None), str(ca_file.resolve()))

    def router(self) -> APIRouter:
        routes = APIRouter(tags=["Control"])

        @routes.post("/api/forward")
        async def open_forward_port() -> ForwardPort:
            """A forward proxy on loopback, until the server stops. Its clients must name a run."""
            try:
                return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._lend(), self._loop))
            except ForwardError as error:
                raise Refused(f"The server cannot do this. {error}") from None

        return routes

    async def aclose(self) -> None:
        """After the relay, so that calls in flight have ended and only tunnels are left."""
        for server in self._servers:
            server.close()
        if self._connections:
            await asyncio.sleep(0.05)  # for the last bytes of those calls
        for connection in self._connections:
            connection.hang_up()
        if self._connections:
            await asyncio.wait(self._connections.values(), timeout=CLOSING_S)

    async def _lend(self) -> ForwardPort:
        async with self._opening:
            if self._for_runs is None:
                with socket.create_server(("127.0.0.1", 0)) as listener:
                    self._for_runs = await self.listen(listener, needs_run=True)
            return self._for_runs
