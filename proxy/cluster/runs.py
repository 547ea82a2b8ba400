"""Finding a run in Redis, catching up on it, and taking turns on it."""

import asyncio
import random
import secrets
from collections.abc import Sequence
from weakref import WeakValueDictionary

from loop_guard.records import Record, RunOpened
from loop_guard.run_ids import is_named
from proxy.cluster.channel import Channel, Op
from proxy.cluster.entries import Entry, encode, encode_records, named_bits
from proxy.cluster.post import Post
from proxy.cluster.recorder import SharedRecorder, for_the_log
from proxy.cluster.replicas import Replicas

TURN_S = 3.0
"""A turn takes about a millisecond. This is how long a run waits for a server that died during one."""
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.001, 0.02


class SharedRuns:
    """Every coroutine here raises `StoreError` when Redis, or a hub that is needed, cannot be asked."""

    def __init__(self, channel: Channel, post: Post, replicas: Replicas, recorder: SharedRecorder) -> None:
        self.channel = channel
        self.queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """This server's own calls wait here, so that only one of them asks Redis for a run's turn."""
        self._post, self._replicas, self._recorder = post, replicas, recorder

    async def find(self, links: Sequence[int], project: str, first_decides: bool = False) -> list[str]:
        op = {"op": "find", "links": list(map(str, links)), "first_decides": first_decides}
        return [member.decode() for member in dict.fromkeys(await self.channel.ask(op, projects=(project,)))]

    async def find_stored(self, links: Sequence[int]) -> list[str]:
        return await self._post.ask_hub("find_runs", list[str], links)

    async def catch_up_all(self, trace_ids: Sequence[str]) -> None:
        for outcome in await asyncio.gather(*map(self.catch_up, trace_ids), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def catch_up(self, trace_id: str, turn_for: str | None = None) -> None:
        """With `turn_for`, a project, it also takes the run's turn and that project's latest figures."""
        pause_s, seeded = FIRST_PAUSE_S, False
        while True:
            projects = () if turn_for is None else (turn_for,)
            log = await self.channel.ask(self._read(trace_id, bool(projects)), projects=projects)
            if log is None:
                await asyncio.sleep(pause_s * random.uniform(0.5, 1))
                pause_s = min(pause_s * 2, LONGEST_PAUSE_S)
            elif log[0]:
                if self._take_up(trace_id, log[0].decode(), log[1], log[2]):
                    return
            elif seeded or not log[1] or not await self._seed(trace_id):
                return
            else:
                seeded = True

    def _read(self, trace_id: str, lock: bool) -> Op:
        op: Op = {"op": "read", "run": trace_id}
        if lock:
            op["lock_ms"] = int(TURN_S * 1000)
        if replica := self._replicas.get(trace_id):
            op["birth"], op["position"] = replica.birth, replica.position
        elif is_named(trace_id):  # so that a new run needs no word from the hub
            op["bits"] = named_bits(trace_id)
        return op

    def _take_up(self, trace_id: str, birth: str, start: int, entries: list[bytes]) -> bool:
        """False when the replica that the entries were read for has been dropped since."""
        replica = self._replicas.get(trace_id)
        if replica and replica.birth == birth and replica.position >= start:
            replica.catch_up(start, entries)
        elif start:
            return False
        else:
            for arrival in self._replicas.rebuild(birth, entries).arrivals.values():
                self._recorder.visit_again(arrival)
        return True

    async def _seed(self, trace_id: str) -> bool:
        """Makes a run's log from the store, if that has the run."""
        records = await self._post.ask_hub("load_run", list[Record], trace_id)
        if not any(type(record) is RunOpened for record in records):
            return False
        op = {"op": "seed", "run": trace_id, "birth": secrets.token_hex(6)}
        await self.channel.ask(op, encode(Entry("", encode_records(for_the_log(records)))))
        return True


class Turn:
    """While it lasts, no other call in the cluster is placed, judged or settled in that run."""

    def __init__(self, runs: SharedRuns) -> None:
        self.trace_id = ""
        self._runs = runs
        self._queue: asyncio.Lock | None = None

    def __enter__(self) -> "Turn":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    async def take(self, trace_id: str, project: str) -> None:
        self.end()
        queue = self._runs.queues.setdefault(trace_id, asyncio.Lock())
        await queue.acquire()
        self.trace_id, self._queue = trace_id, queue
        await self._runs.catch_up(trace_id, turn_for=project)

    def end(self) -> None:
        """The channel keeps order, so Redis has this turn's commits before it gives the next."""
        if self._queue:
            self._runs.channel.tell({"op": "unlock", "run": self.trace_id})
            self._queue.release()
            self.trace_id, self._queue = "", None
