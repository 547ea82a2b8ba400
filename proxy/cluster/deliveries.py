"""The hub's side of the stream: records into the store, each once, and the store's spend into Redis."""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from msgspec import DecodeError, Struct, json

from collector.clock import now_us
from collector.store import Store, StoreError
from loop_guard.budgets.ledger import LONGEST_US, QUARTER_US
from loop_guard.records import Delivered, Record
from proxy.cluster.entries import LATE, NAMED_BITS, as_late, decode_records, named_bits
from proxy.cluster.member import Member

log = logging.getLogger("loop_guard")

PAUSE_S = 0.05
BATCH = 256
NODES_REMEMBERED = 1024


class Mark(Struct):
    """It goes into the store in one group with the records that it covers."""

    epoch: str = ""
    """Changes when Redis is filled from the store."""
    takes: int = 0
    position: str = "0-0"
    commits: dict[str, int] = {}
    """The latest of each server. One at or below it is a second delivery."""


class Deliveries:
    def __init__(self, member: Member, store: Store) -> None:
        self._member, self._store = member, store
        delivered = store.load_delivered()
        self._taken = json.decode(delivered.mark or "{}", type=Mark)
        if delivered.alone:  # what was spent meanwhile is not in Redis
            self._taken.epoch = ""
        self._stored = Mark(self._taken.epoch, position=self._taken.position)
        """What DuckDB has committed, which Redis may forget."""
        self._taking = asyncio.Lock()
        store.subscribe(self._note_stored)

    async def keep_taking(self) -> None:
        while True:
            with suppress(StoreError):
                await self.drain()
            await asyncio.sleep(PAUSE_S)

    async def drain(self) -> None:
        """Returns when the store has what Redis had. Raises `StoreError`."""
        async with self._taking:
            while await self._take():
                pass

    async def _take(self) -> bool:
        """Whether there may be more."""
        taken, stored = self._taken, self._stored
        op = {"op": "take", "epoch": taken.epoch, "takes": taken.takes, "after": taken.position}
        op |= {"count": BATCH, "stored": stored.position if stored.epoch == taken.epoch else ""}
        entries = await self._member.channel.ask(op)
        if entries is None:
            await self._restore()
        elif entries:
            if self._store.health().failing:  # until it works, Redis is the better place to wait
                self._write([])
            records = [record for _, fields in entries for record in self._if_new(*fields)]
            taken.takes, taken.position = taken.takes + 1, entries[-1][0].decode()
            self._write(records)
            await self._member.sync(*{record.project for record in records})
        return not self._member.channel.ready or entries is None or len(entries) == BATCH

    def _write(self, records: list[Record]) -> None:
        commits = self._taken.commits
        for node in list(islice(commits, max(0, len(commits) - NODES_REMEMBERED))):
            del commits[node]
        try:
            self._store.write([*records, Delivered("", "", now_us(), json.encode(self._taken).decode())])
        except OSError as error:
            raise StoreError(f"The store cannot be written: {error}") from error

    def _if_new(self, label: bytes, encoded: bytes) -> list[Record]:
        (node, number, flag), commits = label.decode().split(), self._taken.commits
        latest = commits.pop(node, 0)
        commits[node] = max(latest, int(number))
        try:
            records = decode_records(encoded) if int(number) > latest else []
        except DecodeError as error:
            log.error("A proxy's records cannot be read, and are lost. Is it newer than the hub? %s", error)
            return []
        return as_late(records) if flag.encode() == LATE else records

    def _note_stored(self, records: Sequence[Record]) -> None:
        """On the writer's thread."""
        marks = (r.mark for r in reversed(records) if type(r) is Delivered and not r.trace_id)
        if mark := next(marks, ""):
            self._stored = json.decode(mark, type=Mark)

    async def _restore(self) -> None:
        spend, named = await asyncio.to_thread(self._read_store)
        if self._taken.commits:
            log.warning("Redis is empty or out of date, so spend is restored from the store.")
            await asyncio.sleep(2 * self._member.beat_s)  # for the proxies to put their holds back
        self._taken = Mark(secrets.token_hex(8), commits=self._taken.commits)
        self._write([])
        op = {"op": "restore", "epoch": self._taken.epoch, "spend": spend}
        await self._member.channel.ask(op, named, projects=tuple({project for project, _, _ in spend}))

    def _read_store(self) -> tuple[list[tuple[str, str, str]], bytes]:
        rows = self._store.spend_since(now_us() - LONGEST_US)
        trace_ids = self._store.load_named_runs()
        named = bytearray(NAMED_BITS // 8 if trace_ids else 0)
        for bit in (bit for trace_id in trace_ids for bit in named_bits(trace_id)):
            named[bit >> 3] |= 0x80 >> (bit & 7)
        return [(project, str(at_us // QUARTER_US), str(nusd)) for project, at_us, nusd in rows], bytes(named)
