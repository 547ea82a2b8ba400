"""How a command reaches the server that owns a data folder, or the store itself when none runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from proxy.addresses import Addresses, read_token
from proxy.cli.options import fail

if TYPE_CHECKING:
    from collector.store import Store

TIMEOUT_S = 60


class Remote:
    def __init__(self, addresses: Addresses, token: str) -> None:
        self.addresses, self.token = addresses, token
        headers = {"authorization": f"Bearer {token}".strip(), "x-loop-guard-via": "cli"}
        self.http = httpx.Client(
            base_url=addresses.dashboard_url,
            headers=headers,
            timeout=TIMEOUT_S,
            trust_env=False,
            verify=addresses.trust(),
        )

    def request(self, method: str, path: str, bear: int = 0, **arguments: Any) -> httpx.Response:
        """Anything but success, or the status to `bear`, ends the command with the server's own words."""
        try:
            reply = self.http.request(method, path, **arguments)
        except httpx.TransportError as error:
            fail(f"The server at {self.addresses.dashboard_url} did not answer: {error}")
        return reply if reply.status_code == bear else self.check(reply)

    def check(self, reply: httpx.Response) -> httpx.Response:
        if reply.status_code == 401:
            fail("The server did not accept the token. Set LOOP_GUARD_TOKEN to the one that it has.")
        if reply.is_error:
            reply.read()
            is_json = "json" in reply.headers.get("content-type", "")
            fail(reply.json().get("detail") if is_json else f"The server answered {reply.status_code}.")
        return reply

    def get(self, path: str, **params: Any) -> Any:
        return self.request("GET", path, params={k: v for k, v in params.items() if v is not None}).json()

    def link(self, path: str = "/") -> str:
        return self.addresses.link(self.token, path)


def find_server(data_dir: Path) -> Remote | None:
    addresses = Addresses.load(data_dir)
    return Remote(addresses, read_token(data_dir)) if addresses else None


def need_server(data_dir: Path) -> Remote:
    return find_server(data_dir) or fail(f"No server runs on {data_dir}. Start one with `loop-guard serve`.")


@contextmanager
def open_store(data_dir: Path) -> Iterator["Store"]:
    from collector.store import Store, StoreError

    try:
        with Store(data_dir) as store:
            yield store
    except StoreError as error:
        fail(error)


@contextmanager
def server_or_store(data_dir: Path) -> Iterator["Remote | Store"]:
    from proxy.launch import LaunchError
    from proxy.launch.leases import gate

    try:
        with gate(data_dir):  # one process at a time can have the store, and `run` may be starting a server
            if (server := find_server(data_dir)) is None:
                with open_store(data_dir) as store:
                    yield store
                return
    except LaunchError as error:
        fail(error)
    yield server


def ask(
    source: "Remote | Store", path: str, query: dict[str, Any], stored: Callable[["Store"], object]
) -> Any:
    import msgspec

    if isinstance(source, Remote):
        return source.get(path, **query)
    from collector.queries.reading import NotFound

    try:
        return msgspec.to_builtins(stored(source))
    except NotFound as error:
        fail(error)
