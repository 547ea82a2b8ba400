"""The keys that this process knows, by their hashes."""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterable

import msgspec

from collector.keys import ProjectKey
from proxy.refusals import RefusedError

MARK = "lgk_"
SHAPE = re.compile(MARK + "[0-9a-f]{48}")
ID_CHARS = len(MARK) + 8


def new_secret() -> str:
    return MARK + secrets.token_hex(24)


def digest_of(secret: str) -> str:
    """160 random bits follow the id, so there is nothing to guess and no need for a slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Keyring:
    """A change swaps the whole table, so the proxy's loop reads it with no lock."""

    def __init__(self, keys: Iterable[ProjectKey] = ()) -> None:
        self.subscribers: list[Callable[[], object]] = []
        """Called after each `put`, on its thread."""
        self.replace(keys)

    def all(self) -> list[ProjectKey]:
        return list(self._by_digest.values())

    def replace(self, keys: Iterable[ProjectKey]) -> None:
        self._by_digest = {key.digest: key for key in keys}

    def dump(self) -> bytes:
        """For the other proxies of a cluster. It holds no secret."""
        return msgspec.json.encode(self.all())

    def load(self, dumped: bytes) -> None:
        self.replace(msgspec.json.decode(dumped, type=list[ProjectKey]))

    def put(self, key: ProjectKey) -> None:
        self.replace([*self.all(), key])
        for subscriber in self.subscribers:
            subscriber()

    def check(self, secret: str) -> ProjectKey:
        key = self._by_digest.get(digest_of(secret))
        if key is None:
            raise RefusedError(401, "unknown_key", "This is not a project key of this server.")
        if key.revoked_us:
            raise RefusedError(
                401, "revoked_key", f"The project key {key.id} was revoked. Ask for a new one."
            )
        return key
