"""The server that `run` starts when none is running: how it is started, and how it is sent away.

It belongs to no command and no terminal, and listens on free ports. It stays while a command holds a
lease and a while longer, so that the link can be opened. Removing its mark cuts that while short.
"""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from proxy.addresses import Addresses
from proxy.launch import LaunchError
from proxy.launch.leases import count_leases, gate, lease

MARK_FILE = "standby"
LOG_FILE = "standby.log"
WAIT_S = 60
_POLL_S = 0.02


def is_standby(data_dir: Path, addresses: Addresses) -> bool:
    try:
        return (data_dir / MARK_FILE).read_text() == str(addresses.pid)
    except OSError:
        return False


@contextmanager
def server_for(data_dir: Path, config: Path, config_given: bool, linger_s: float) -> Iterator[Addresses]:
    """The folder's server, which does not leave of its own accord before this block ends."""
    if (running := Addresses.load(data_dir)) and _other_policy(running, config):
        _dismiss(data_dir)
    with ExitStack() as stack:
        with gate(data_dir):
            addresses = Addresses.load(data_dir) or _start(data_dir, config, linger_s)
            if config_given and _other_policy(addresses, config):
                raise LaunchError(
                    f"The server on {data_dir} follows {addresses.config}, not {config}. "
                    "Leave out --config, or use another --data-dir."
                )
            stack.enter_context(lease(data_dir))
        yield addresses


def make_way(data_dir: Path) -> None:
    """Frees the folder of a standby server. Raises `LaunchError` while commands need it."""
    if users := _dismiss(data_dir):
        raise LaunchError(
            f"`loop-guard run` has started a server on {data_dir}, and commands still use it ({users}). "
            "Try again when they have ended, or use another --data-dir."
        )


def _other_policy(addresses: Addresses, config: Path) -> bool:
    return Path(addresses.config).resolve() != config.resolve()


def _dismiss(data_dir: Path) -> int:
    """Gives the number of commands for which a standby server stays."""
    addresses = Addresses.load(data_dir)
    if addresses is None or not is_standby(data_dir, addresses):
        return 0
    with gate(data_dir):
        if users := count_leases(data_dir):
            return users
        (data_dir / MARK_FILE).unlink(missing_ok=True)
    deadline = time.monotonic() + WAIT_S
    while time.monotonic() < deadline:
        with gate(data_dir):
            if (users := count_leases(data_dir)) or Addresses.load(data_dir) != addresses:
                break
        time.sleep(_POLL_S * 5)
    return users


def _start(data_dir: Path, config: Path, linger_s: float) -> Addresses:
    log = data_dir / LOG_FILE
    command = [sys.executable, "-m", "proxy.launch.lingering", config, data_dir, str(linger_s)]
    with log.open("wb") as output:
        server = subprocess.Popen(
            list(map(str, command)),
            cwd=data_dir,  # not the agent's folder, which may hold a `proxy` of its own
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
        )
    deadline = time.monotonic() + WAIT_S
    while (addresses := Addresses.load(data_dir)) is None:
        if server.poll() is not None:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise LaunchError(f"The server did not start. {last_line}")
        if time.monotonic() > deadline:
            server.kill()
            raise LaunchError(f"The server did not start within {WAIT_S} s. See {log}.")
        time.sleep(_POLL_S)
    return addresses
