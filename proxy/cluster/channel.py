"""One ordered line to Redis. Whatever is asked while a batch is out goes in the next, as one script call."""

import asyncio
import logging
import secrets
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from msgspec import Raw, json
from redis import ReadOnlyError, RedisError
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from collector.clock import now_us
from collector.store import StoreError
from loop_guard.budgets.ledger import QUARTER_US, TOTAL
from loop_guard.grouping.live import IDLE_US
from proxy.cluster.ledger import SharedLedger

log = logging.getLogger("loop_guard")

TIMEOUT_S = 3.0
RECONNECT_S = 0.1
BATCH_BYTES = 4 << 20
BACKLOG_BYTES = 512 << 20
"""Of records in Redis that the hub has not stored. Past it, Redis counts as down."""

Op = dict[str, Any]


class UnavailableError(StoreError):
    """Redis or the hub cannot be asked."""


@dataclass(slots=True)
class _Asked:
    op: Raw
    blobs: tuple[bytes, ...]
    size_bytes: int
    projects: tuple[str, ...]
    lasting: bool
    answer: asyncio.Future[Any] | None


def connect(url: str) -> Redis:
    """Raises `ValueError` or `TypeError`. Nothing is sent twice behind our back."""
    waits: dict[str, Any] = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S}
    client: Redis = Redis.from_url(url, protocol=2, retry=Retry(NoBackoff(), 0), **waits)
    pool: Any = client.connection_pool
    pool.connection_kwargs |= {"protocol": 2, "decode_responses": False}  # a URL's query wins over arguments
    pool.make_connection()  # which opens nothing, and is the first to notice an unknown option
    return client


class Channel:
    def __init__(self, redis: Redis, ledger: SharedLedger, lease_s: float) -> None:
        self.node = secrets.token_hex(8)
        self.problem = ""
        """Why Redis cannot be used, while it cannot."""
        self.ready = False
        """Redis has the store's spend."""
        self.version = ""
        """Of the settings in Redis."""
        self.queued_bytes = 0
        self.backlog_bytes = BACKLOG_BYTES
        self.on_settings: Callable[[bytes], None] | None = None
        self.on_forgotten: Callable[[], None] | None = None
        """Redis knows nothing of this server: it came back empty, or we were taken for dead."""
        self._script = redis.register_script(Path(__file__).with_name("shared.lua").read_text())
        self._pool, self._ledger, self._lease_s = redis.connection_pool, ledger, lease_s
        self._queue: deque[_Asked] = deque()
        self._work = asyncio.Event()
        self._up_since_s = self._answered_s = monotonic()

    @property
    def steady_s(self) -> float:
        """How long Redis has answered without a break."""
        return 0.0 if self.problem else self._answered_s - self._up_since_s

    def warnings(self) -> list[str]:
        """For the dashboard."""
        meanwhile = (
            "Until it is back, calls under a budget are refused, stops and policy changes do not reach "
            "the other proxies, and these pages are behind."
        )
        return [f"{problem} {meanwhile}"] if (problem := self.problem) else []

    def ask(self, op: Op, *blobs: bytes, projects: tuple[str, ...] = ()) -> asyncio.Future[Any]:
        """The answer comes with the accounts of `projects` brought up to date. Raises `UnavailableError`."""
        if self.problem:
            raise UnavailableError(self.problem)
        answer = asyncio.get_running_loop().create_future()
        self._add(op, blobs, projects, False, answer)
        return answer

    def tell(self, op: Op, *blobs: bytes) -> None:
        """For what can be lost."""
        if not self.problem:
            self._add(op, blobs, (), False, None)

    def commit(self, op: Op, *blobs: bytes) -> asyncio.Future[str]:
        """It is sent until Redis has it. The answer is `down` if the first try fails."""
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._add(op, blobs, (op["project"],), True, answer)
        if self.problem:
            answer.set_result("down")
        return answer

    async def keep_sending(self) -> None:
        while True:
            if not self._queue and not self.problem:
                self._work.clear()
                await self._work.wait()
            batch, size_bytes = [], 0
            for asked in self._queue:
                if size_bytes > BATCH_BYTES:
                    break
                batch.append(asked)
                size_bytes += asked.size_bytes
            try:
                await self._send(batch)
            except (RedisError, OSError) as error:
                self._fail(error)
                if isinstance(error, ReadOnlyError):  # after a failover, the name leads to another server
                    with suppress(RedisError, OSError):
                        await self._pool.disconnect()
                await asyncio.sleep(RECONNECT_S)

    def _add(
        self,
        op: Op,
        blobs: tuple[bytes, ...],
        projects: tuple[str, ...],
        lasting: bool,
        answer: asyncio.Future[Any] | None,
    ) -> None:
        encoded = json.encode(op)
        size_bytes = len(encoded) + sum(map(len, blobs))
        self._queue.append(_Asked(Raw(encoded), blobs, size_bytes, projects, lasting, answer))
        self.queued_bytes += size_bytes
        self._work.set()

    async def _send(self, batch: list[_Asked]) -> None:
        quarter, ledger = now_us() // QUARTER_US, self._ledger
        projects = list({TOTAL, *[project for asked in batch for project in asked.projects]})
        header = {
            "node": self.node,
            "lease_ms": int(self._lease_s * 1000),
            "kept_ms": IDLE_US // 1000,
            "backlog_bytes": self.backlog_bytes,
            "version": self.version,
            "quarter": quarter,
            "accounts": [(project, ledger.older_nusd(project)) for project in projects],
            "ops": [asked.op for asked in batch],
        }
        arguments = [json.encode(header), *[blob for asked in batch for blob in asked.blobs]]
        results, accounts, ready, is_new, version, settings = await self._script(args=arguments)
        self._note_answer(bool(ready))
        for project, figures in zip(projects, accounts, strict=False):
            ledger.take_up(project, quarter, figures)
        for asked, result in zip(batch, results, strict=True):
            self.queued_bytes -= self._queue.popleft().size_bytes
            if asked.answer and not asked.answer.done():
                asked.answer.set_result(result.decode() if asked.lasting else result)
        self.version = version.decode()
        if settings and self.on_settings:
            self.on_settings(settings)
        if is_new and self.on_forgotten:
            self.on_forgotten()

    def _note_answer(self, ready: bool) -> None:
        now_s = monotonic()
        if self.problem:
            log.warning("Redis answers again.")
        if self.problem or now_s - self._answered_s > self._lease_s / 2:
            self._up_since_s = now_s
        if self.problem or not ready:
            self._ledger.forget_sums()
        self.problem, self.ready, self._answered_s = "", ready, now_s

    def _fail(self, error: Exception) -> None:
        """redis-py's errors name the host and the port, and never the password."""
        problem = f"Redis cannot be used: {str(error).rstrip('.') or type(error).__name__}."
        if not self.problem:
            log.error("%s", problem)
        self.problem = problem
        for asked in self._queue:
            if asked.answer and not asked.answer.done():
                if asked.lasting:
                    asked.answer.set_result("down")
                else:
                    asked.answer.set_exception(UnavailableError(problem))
        self._queue = deque(asked for asked in self._queue if asked.lasting)
        self.queued_bytes = sum(asked.size_bytes for asked in self._queue)
