"""Recognises the messages of a history by their bytes, so that only new ones are decoded."""

import re
from itertools import compress, count
from operator import ne

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from loop_guard.calls import Entries, Message, Request, Role
from loop_guard.records import KEY_BYTES

_ROLE_BYTES: dict[Role, bytes] = {
    "user": b"u",
    "tool": b"t",
    "summary": b"c",
    "assistant": b"a",
    "system": b"s",
    "reasoning": b"r",
    "other": b"o",
}
USER, ASSISTANT, SYSTEM, SUMMARY, REASONING, OTHER = b"uascro"
_MOST_LOOKED_BACK = 64
"""Entries between a call that the provider ran and its output."""
_SPOKEN = b"utca"
_IS_SPOKEN = bytes(role in _SPOKEN for role in range(256))
_HEARD = b"ut"
_CLIENT_NOTE = re.compile(r"(?s)<(system-reminder|session_context|environment_context)>.*?(?:</\1>|\Z)")
"""Claude Code's, Gemini CLI's and Codex's."""
_encode = msgspec.json.Encoder().encode


def stored_form(message: Message) -> tuple[bytes, bytes]:
    """Content key and body. The key's first byte is the role, so a history's shape needs no decoding.

    The key leaves out the groups of calls, which some clients drop when they echo a reply.
    """
    body = hashed = _encode(message)
    for call in message.calls:
        if call.group:
            hashed = _encode(replace(message, calls=tuple(replace(one, group="") for one in message.calls)))
            break
    return _ROLE_BYTES[message.role] + xxh3_128_digest(hashed)[1:], body


def spoken(keys: list[bytes]) -> list[bytes]:
    """The conversation itself. Clients add, swap and drop the rest as they go."""
    return list(compress(keys, b"".join(keys)[::KEY_BYTES].translate(_IS_SPOKEN)))


def common_length(old: list[bytes], new: list[bytes]) -> int:
    if new[: len(old)] == old:
        return len(old)
    return next(compress(count(), map(ne, old, new)), len(new))


class Recogniser:
    """Remembers the content key of each entry seen lately. Two generations bound it with no upkeep."""

    def __init__(self, generation_size: int = 50_000) -> None:
        self._size = generation_size
        self._young: dict[bytes, bytes] = {}
        self._old: dict[bytes, bytes] = {}

    def read(self, request: Request) -> "History":
        if len(self._young) > self._size:
            self._old, self._young = self._young, {}
        young, seed = self._young, hash(request.reader.name)  # formats read the same bytes differently
        items, old = request.items, self._old
        digests, keys = (items.digests, items.keys) if isinstance(items, Entries) else ([], [])
        history = History(request, digests, keys)
        for entry in range(len(keys), len(items)):
            digest = xxh3_128_digest(items[entry], seed)
            key = young.get(digest)
            if key is None:
                key = young[digest] = old.get(digest) or history.stored(entry)[0]
            digests.append(digest)
            keys.append(key)
        return history


class History:
    """One request's entries: a content key for each, and the message itself on demand."""

    __slots__ = ("_messages", "_stored", "digests", "keys", "request")

    def __init__(self, request: Request, digests: list[bytes], keys: list[bytes]) -> None:
        self.request = request
        self.digests = digests
        self.keys = keys
        self._messages: dict[int, Message] = {}
        self._stored: dict[int, tuple[bytes, bytes]] = {}

    def message(self, index: int) -> Message:
        message = self._messages.get(index)
        if message is None:
            message = self.request.reader.read_message(self.request.items[index])
            if message.results and self._is_providers(index, message.results[0].call_id):
                message = Message("other", message.results[0].text)
            self._messages[index] = message
        return message

    def _is_providers(self, index: int, call_id: str) -> bool:
        """Whether what reads as a result is part of a reply: the output of a call that the provider ran."""
        keys = self.keys
        if index < len(keys):
            return keys[index][0] == OTHER
        for earlier in range(len(keys) - 1, max(-1, index - _MOST_LOOKED_BACK), -1):
            role = keys[earlier][0]
            if role in _HEARD:
                break
            if role == OTHER and call_id and self.message(earlier).ref == call_id:
                return True
        return False

    def stored(self, index: int) -> tuple[bytes, bytes]:
        form = self._stored.get(index)
        if form is None:
            form = self._stored[index] = stored_form(self.message(index))
        return form

    def asked_until(self) -> int:
        """The length of the history without a reply that the client has begun for the model."""
        end = len(self.keys)
        while end and self.keys[end - 1][0] not in _HEARD and self.keys[end - 1][0] != SUMMARY:
            end -= 1
        return end

    def reply_before(self, end: int) -> range:
        """The last run of entries before `end` that echo a reply. Empty when there is none."""
        keys = self.keys
        while end and keys[end - 1][0] != ASSISTANT and keys[end - 1][0] != SUMMARY:
            end -= 1
        start = end
        while start and keys[start - 1][0] not in _HEARD:
            start -= 1
        while start < end and keys[start][0] not in _SPOKEN:
            start += 1
        return range(start, end)

    def joined(self, entries: range) -> Message:
        """Some APIs spread one reply over several entries."""
        if len(entries) == 1:
            return self.message(entries[0])
        parts = [self.message(i) for i in entries if self.keys[i][0] == ASSISTANT]
        calls = tuple(call for part in parts for call in part.calls)
        return Message("assistant", "".join(part.text for part in parts), calls)


def person_text(message: Message) -> str:
    """What a user message says, without the notes that a client slips into it."""
    if not message.text or message.role not in ("user", "tool"):
        return ""
    return _CLIENT_NOTE.sub("", message.text).strip()
