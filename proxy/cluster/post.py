"""Questions and news between servers, by Redis's publish and subscribe. None of it is stored."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, Literal, TypeVar

from msgspec import Raw, Struct, msgpack
from redis import RedisError
from redis.asyncio import Redis

from collector.store import StoreError
from proxy.cluster.channel import RECONNECT_S, TIMEOUT_S, Channel, UnavailableError
from proxy.cluster.entries import encode

log = logging.getLogger("loop_guard")

HUB, ALL = "hub", "all"
ANSWER_S = 10.0
PROBE_S = 1.0
_LOST = "The connection to Redis broke while another server was being asked."
T = TypeVar("T")


class Letter(Struct, array_like=True):
    kind: Literal["ask", "answer", "error", "cancel", "probe"]
    sender: str
    number: int
    """Zero for news, which gets no answer."""
    topic: str
    body: Raw


class Post:
    def __init__(self, redis: Redis, channel: Channel) -> None:
        self.handlers: dict[str, Callable[..., Awaitable[object]]] = {}
        self.addresses = [ALL, channel.node]
        self.listening = asyncio.Event()
        self.on_gap: Callable[[], object] | None = None
        """Called when news may have been missed."""
        self.all_answered: dict[str, bool] = {}
        """By topic, of the latest question."""
        self._redis, self._channel = redis, channel
        # Channels, unlike keys, are common to all of a server's databases.
        self._prefix = f"loop-guard:{redis.connection_pool.connection_kwargs.get('db', 0)}:"
        self._numbers = count(1)
        self._answers: dict[int, asyncio.Queue[Letter]] = {}
        self._serving: dict[asyncio.Task[None], tuple[str, int]] = {}

    def tell(self, to: str, topic: str, *arguments: object) -> None:
        self._channel.tell(*self._letter(to, "ask", 0, topic, arguments))

    async def ask(
        self, to: str, topic: str, kind: type[T], *arguments: object, within_s: float | None = ANSWER_S
    ) -> list[T]:
        """The answers that come in time, from those who listen at that address. Raises `StoreError`."""
        number, answers = next(self._numbers), list[T]()
        letters = self._answers[number] = asyncio.Queue()
        asked = 1
        try:
            asked = await self._channel.ask(*self._letter(to, "ask", number, topic, arguments))
            with suppress(TimeoutError):
                async with asyncio.timeout(within_s):
                    while len(answers) < asked and (letter := await self._next(to, letters)):
                        if letter.kind == "error":
                            raise StoreError(msgpack.decode(letter.body))
                        answers.append(msgpack.decode(letter.body, type=kind))
            self.all_answered[topic] = len(answers) == asked
            return answers
        finally:
            del self._answers[number]
            if len(answers) < asked:
                self._channel.tell(*self._letter(to, "cancel", number))

    async def ask_hub(self, topic: str, kind: type[T], *arguments: object) -> T:
        for answer in await self.ask(HUB, topic, kind, *arguments):
            return answer
        raise UnavailableError("The hub, which has the store, does not answer.")

    async def is_heard(self, address: str) -> bool:
        return bool(await self._channel.ask(*self._letter(address, "probe", 0)))

    async def keep_listening(self) -> None:
        try:
            while True:
                with suppress(RedisError, OSError):  # the channel tells of it
                    await self._listen()
                await asyncio.sleep(RECONNECT_S)
        finally:
            for task in self._serving:
                task.cancel()

    async def _listen(self) -> None:
        async with self._redis.pubsub() as subscription:
            await subscription.subscribe(*[self._prefix + address for address in self.addresses])
            silences = 0
            while silences * PROBE_S <= TIMEOUT_S:  # a connection can die with no word, and `ping` only sends
                message = await subscription.get_message(timeout=PROBE_S)
                silences = 0 if message else silences + 1
                if message is None:
                    await subscription.ping()
                elif message["type"] == "message":
                    self._receive(msgpack.decode(message["data"], type=Letter))
                elif message["type"] == "subscribe" and message["data"] == len(self.addresses):
                    if self.listening.is_set():
                        self._note_gap()
                    self.listening.set()

    def _note_gap(self) -> None:
        """Redis keeps nothing for a subscriber who is away, and drops one whose letter is over its limit."""
        for number, letters in self._answers.items():
            letters.put_nowait(Letter("error", "", number, "", Raw(encode(_LOST))))
        if self.on_gap:
            self.on_gap()

    async def _next(self, to: str, letters: asyncio.Queue[Letter]) -> Letter | None:
        """None once nobody listens there."""
        while True:
            with suppress(TimeoutError):
                return await asyncio.wait_for(letters.get(), PROBE_S)
            if not await self.is_heard(to):
                return None if letters.empty() else letters.get_nowait()

    def _receive(self, letter: Letter) -> None:
        if letter.kind == "ask":
            task = asyncio.create_task(self._serve(letter))
            self._serving[task] = letter.sender, letter.number
            task.add_done_callback(self._serving.pop)
        elif letter.kind == "cancel":
            for task, asker in self._serving.items():
                if asker == (letter.sender, letter.number):
                    task.cancel()
        elif letter.number in self._answers:
            self._answers[letter.number].put_nowait(letter)

    async def _serve(self, letter: Letter) -> None:
        try:
            body = await self.handlers[letter.topic](*msgpack.decode(letter.body))
            reply = self._letter(letter.sender, "answer", letter.number, "", body)
        except Exception as error:  # the asker must not be left waiting
            if not isinstance(error, StoreError):
                log.exception("A question from another server failed.")
            reply = self._letter(letter.sender, "error", letter.number, "", str(error))
        if letter.number:
            self._channel.tell(*reply)

    def _letter(
        self, to: str, kind: Any, number: int, topic: str = "", body: object = None
    ) -> tuple[dict[str, str], bytes]:
        letter = Letter(kind, self._channel.node, number, topic, Raw(encode(body)))
        return {"op": "publish", "channel": self._prefix + to}, encode(letter)
