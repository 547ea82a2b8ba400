"""Many proxies that act as one, through Redis. Each runs the same engine as a single process does.

Redis keeps a log of each live run. A proxy takes its turn on a run, applies what others have added
(`replicas`), decides, and commits its records. The commit is one step of `shared.lua`: it extends the log,
moves money, and adds the records to a stream that the hub moves into the store (`deliveries`).

    channel    the batches that go to the script, and what waits while Redis is down
    post       questions between servers
    entries    what is written there
    approvals  held replies, across servers
    ledger     a copy of the spend and holds
    runs       turns on a run, and catching up on it
    recorder   commits, and the wills that are carried out when a proxy dies
    member     one server's parts, and its heartbeat
    pipeline   the turns and commits around the pipeline's steps
    hub, node  `serve` and `serve --proxy-only`

This file imports nothing of them: redis-py is loaded only when a cluster is configured.
"""

import os
from importlib.util import find_spec

from collector.errors import StoreError
from loop_guard.config.schema import Config

URL_VARIABLE = "LOOP_GUARD_REDIS_URL"


def redis_url(config: Config) -> str:
    """Empty for a server that runs alone."""
    return os.environ.get(URL_VARIABLE, "").strip() or config.cluster.redis_url


def need_redis_client() -> None:
    if find_spec("redis") is None:
        raise StoreError("A cluster needs the Redis client. Install loop-guard with its extra `cluster`.")
