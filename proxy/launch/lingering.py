"""The standby server's process: `python -m proxy.launch.lingering CONFIG DATA_DIR LINGER_SECONDS`."""

import asyncio
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from collector.clock import now_us
from collector.store import StoreError
from loop_guard.config.file import ConfigError
from proxy import logs, running
from proxy.launch import LaunchError
from proxy.launch.leases import count_leases, gate
from proxy.launch.standby import MARK_FILE
from proxy.server import Server, serving
from proxy.settings import Settings, StartError

CHECK_S = 0.5


async def linger(settings: Settings, linger_s: float) -> None:
    stop, data_dir = running.told_to_stop(), settings.data_dir
    mark = data_dir / MARK_FILE
    with ExitStack() as leaving:  # keeps the gate shut until the store is closed
        async with serving(settings) as server:
            mark.write_text(str(os.getpid()))
            used_us = now_us()
            while not stop.is_set() and data_dir.exists():
                with ExitStack() as check, suppress(LaunchError):
                    await asyncio.to_thread(check.enter_context, gate(data_dir))
                    if count_leases(data_dir):
                        used_us = now_us()
                    elif not mark.exists() or now_us() - max(used_us, _last_call_us(server)) > linger_s * 1e6:
                        leaving.push(check.pop_all())
                        break
                await asyncio.sleep(CHECK_S)
            mark.unlink(missing_ok=True)


def _last_call_us(server: Server) -> int:
    """What a command left running in the background holds no lease."""
    newest = next(reversed(server.pipeline.engine.live.by_id.values()), None)
    return now_us() if server.pipeline.calls else newest.seen_us if newest else 0


def main(config: str, data_dir: str, linger_s: str) -> None:
    logs.set_up()
    settings = Settings(config=Path(config), data_dir=Path(data_dir), port=0, dashboard_port=0)
    try:
        running.run(linger(settings, float(linger_s)))
    except (ConfigError, StoreError, StartError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
