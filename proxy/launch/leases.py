"""Who needs a data folder's server. These are file locks, so a process that dies gives up its own."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from proxy.launch import LaunchError

GATE_WAIT_S = 90


@contextmanager
def gate(data_dir: Path) -> Iterator[None]:
    """Held to look for a server and act on the answer, and by a standby server while it leaves."""
    lock = FileLock(data_dir / "launch.lock", mode=0o600, thread_local=False)
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire(timeout=GATE_WAIT_S)
    except Timeout:
        raise LaunchError(f"Another loop-guard command has kept {data_dir} for {GATE_WAIT_S} s.") from None
    except OSError as error:
        raise LaunchError(f"Cannot write to the data folder {data_dir}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def lease(data_dir: Path) -> Iterator[None]:
    """Take it inside the gate."""
    path = data_dir / "leases" / secrets.token_hex(8)
    try:
        with FileLock(path, mode=0o600):
            yield
    finally:
        path.unlink(missing_ok=True)


def count_leases(data_dir: Path) -> int:
    """Ask inside the gate. Clears away those of processes that died."""
    held = 0
    for path in data_dir.glob("leases/*"):
        try:
            with FileLock(path, mode=0o600).acquire(blocking=False):
                pass
            path.unlink(missing_ok=True)
        except Timeout:
            held += 1
    return held
