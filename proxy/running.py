"""Runs the server as a process: its event loop, its signals and its limits."""

import asyncio
import ctypes
import gc
import platform
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def run(main: Coroutine[Any, Any, T]) -> T:
    # A step makes a few thousand short-lived objects, and the default of 700 would scan for each.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    if _GLIBC:
        # By default each large body and batch is handed back to the kernel, and faulted in again.
        _GLIBC.mallopt(M_MMAP_THRESHOLD, 16 << 20)
        _GLIBC.mallopt(M_TRIM_THRESHOLD, 32 << 20)
        _GLIBC.mallopt(M_ARENA_MAX, 1)  # or each thread keeps as much, out of reach of `give_memory_back`
    if sys.platform == "win32":
        return asyncio.run(main)
    import resource

    import uvloop

    with suppress(ValueError, OSError):  # each stream takes two sockets
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return uvloop.run(main)


def give_memory_back() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)


def told_to_stop() -> asyncio.Event:
    """Set by SIGTERM or Ctrl-C. A second signal ends the process at once; the journal makes that safe."""
    loop, told = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(*_: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        loop.call_soon_threadsafe(told.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    return told
