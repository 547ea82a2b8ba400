"""One server's part in a cluster: its engine and pipeline, its heartbeat, and its care for the dead."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from redis import RedisError

from collector.store import StoreError
from loop_guard.config.schema import Config
from loop_guard.engine import Engine
from loop_guard.prices import PriceBook
from proxy.cluster import URL_VARIABLE, redis_url
from proxy.cluster.channel import TIMEOUT_S, Channel, UnavailableError, connect
from proxy.cluster.ledger import SharedLedger
from proxy.cluster.pipeline import SharedPipeline
from proxy.cluster.post import Post
from proxy.cluster.recorder import SharedRecorder
from proxy.cluster.replicas import Replicas
from proxy.cluster.runs import SharedRuns

log = logging.getLogger("loop_guard")

LONGEST_BEAT_S = 1.0
LEAVING_S = 5.0
_KEEPING = ("noeviction", None)
Chore = Callable[[], Coroutine[Any, Any, None]]


class Member:
    def __init__(self, config: Config, prices: PriceBook) -> None:
        """Raises `UnavailableError`."""
        try:
            self._redis = connect(redis_url(config))
        except (ValueError, TypeError, RedisError):  # its own words could quote the password
            where = f"[cluster] redis_url (or {URL_VARIABLE})"
            form = "redis://[:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS, with only redis-py's options"
            raise UnavailableError(f"{where} must be like {form}.") from None
        self.lease_s = config.cluster.lease_seconds
        self.beat_s = min(LONGEST_BEAT_S, self.lease_s / 5)
        ledger = SharedLedger()
        self.channel = Channel(self._redis, ledger, self.lease_s)
        self.post = Post(self._redis, self.channel)
        self.recorder = SharedRecorder(self.channel)
        self.engine = Engine(config, prices, self.recorder, ledger)
        self.recorder.replicas = Replicas(self.engine)
        self._runs = SharedRuns(self.channel, self.post, self.recorder.replicas, self.recorder)
        self.pipeline = SharedPipeline(self.engine, ledger, self._runs, self.recorder, self.post)
        self.channel.on_forgotten = self.recorder.renew_wills
        self.post.handlers["news"] = self._hear
        self.post.on_gap = lambda: self.pipeline.spawn(self._hear(*self._visited()))

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        """Raises `UnavailableError`."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._redis.aclose)
            await stack.enter_async_context(running(self.channel.keep_sending))
            await self.sync()
            yield

    @asynccontextmanager
    async def joined(self) -> AsyncIterator[None]:
        async with running(self.post.keep_listening), running(self._keep_beating):
            try:
                await asyncio.wait_for(self.post.listening.wait(), TIMEOUT_S)
            except TimeoutError:
                problem = "Redis is too slow, or does not let loop-guard subscribe to its channels."
                raise UnavailableError(problem) from None
            try:
                yield
            finally:
                await self._flush()
        with suppress(StoreError):
            await self.channel.ask({"op": "retire"})

    async def refuse_eviction(self) -> None:
        """An evicted key would be spend that nobody counts. Raises `UnavailableError`."""
        with suppress(RedisError, OSError):  # INFO may be forbidden
            memory = await self._redis.info("memory")
            if memory.get("maxmemory") and (policy := memory.get("maxmemory_policy")) not in _KEEPING:
                raise UnavailableError(
                    f"This Redis evicts keys when it is full ({policy}), which would reset budgets. "
                    "Set its maxmemory-policy to noeviction."
                )

    async def sync(self, *projects: str) -> None:
        """Returns once Redis has all that was sent before."""
        await self.channel.ask({"op": "sync"}, projects=projects)

    async def _flush(self) -> None:
        try:
            async with asyncio.timeout(LEAVING_S):
                while self.pipeline.tasks or self.channel.queued_bytes:
                    await asyncio.sleep(0.005)
        except TimeoutError:
            log.error("%d bytes of records never reached Redis.", self.channel.queued_bytes)

    async def _keep_beating(self) -> None:
        suspect, beats = b"", 0
        while True:
            await asyncio.sleep(self.beat_s)
            self.recorder.replicas.forget_dropped()
            try:
                await self.pipeline.approvals.review()
                node, wills = await self.channel.ask({"op": "dead"}) or (b"", [])
            except StoreError:
                node, wills = b"", []
            suspect, beats = node, beats + 1 if node == suspect else 0
            # After a break of Redis's every lease has run out, and the living need time to renew theirs.
            # Where the breaks keep coming, the beats that were answered measure that time.
            if max(self.channel.steady_s, beats * self.beat_s) > self.lease_s:
                await asyncio.gather(*[self.recorder.carry_out(node.decode(), will) for will in wills])

    async def _hear(self, *trace_ids: str) -> None:
        """The hub has changed the settings, or a person has stopped or resumed these runs."""
        with suppress(StoreError):
            await self.sync()
            await self._runs.catch_up_all([t for t in trace_ids if t in self.engine.live.by_id])
        self.pipeline.enforce_stops()
        self.pipeline.wake()

    def _visited(self) -> list[str]:
        return [run.trace_id for run in self.engine.live.by_id.values() if run.visitors]


@asynccontextmanager
async def running(chore: Chore) -> AsyncIterator[None]:
    """A fault is logged and the chore starts again: every call depends on these."""

    async def again_and_again() -> None:
        while True:
            try:
                await chore()
            except Exception:
                log.exception("A part of the cluster failed, and starts again.")
                await asyncio.sleep(LONGEST_BEAT_S)

    task = asyncio.create_task(again_and_again())
    try:
        yield
    finally:
        while not task.done():  # a timeout inside redis-py can swallow a cancellation
            task.cancel()
            await asyncio.wait([task], timeout=0.1)
