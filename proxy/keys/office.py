"""Makes, lists and revokes project keys, in a server or with only its store."""

from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Lock

from msgspec.structs import replace

from collector.clock import now_us
from collector.keys import ProjectKey
from collector.queries.reading import NotFound
from collector.store import Store, StoreError
from dashboard.control import Refused, Via
from loop_guard.config.schema import project_name
from loop_guard.records import Audit
from proxy.keys.ring import ID_CHARS, Keyring, digest_of, new_secret
from proxy.target import MAX_NAME_CHARS


@dataclass(frozen=True)
class Key:
    id: str
    project: str
    name: str
    created_at: datetime
    revoked_at: datetime | None


@dataclass(frozen=True)
class NewKey(Key):
    key: str
    """The key itself, which is kept nowhere."""


class Office:
    """Every method blocks."""

    def __init__(self, store: Store, ring: Keyring) -> None:
        self._store, self._ring = store, ring
        self._changing = Lock()

    def keys(self) -> list[Key]:
        return [_shown(key) for key in self._ring.all()]

    def create(self, project: str, name: str, via: Via) -> NewKey:
        for text in (project, name):
            if len(text) > MAX_NAME_CHARS or not text.isprintable():
                raise Refused(f"A name is printable text of at most {MAX_NAME_CHARS} characters.")
        if not project.strip():
            raise Refused("A key needs a project.")
        with self._changing:
            while self._find(secret := new_secret()):
                pass
            key = ProjectKey(secret[:ID_CHARS], digest_of(secret), project_name(project), name, now_us())
            self._save(key, "create_key", via)
            self._ring.put(key)
        return NewKey(**vars(_shown(key)), key=secret)

    def revoke(self, id: str, via: Via) -> Key:
        with self._changing:
            key = self._find(id)
            if key is None:
                raise NotFound("No key has that id. `loop-guard keys list` shows the ids.")
            key = replace(key, revoked_us=key.revoked_us or now_us())
            try:
                self._ring.put(key)  # first, since a full disk must not keep a key alive
            finally:
                self._save_revocation(key, via)
        return _shown(key)

    def _save_revocation(self, key: ProjectKey, via: Via) -> None:
        try:
            self._save(key, "revoke_key", via)
        except StoreError as error:
            raise StoreError(f"The revocation will not outlast a restart: repeat it. {error}") from error

    def _find(self, id: str) -> ProjectKey | None:
        return next((key for key in self._ring.all() if key.id == id[:ID_CHARS]), None)

    def _save(self, key: ProjectKey, action: str, via: Via) -> None:
        self._store.save_key(
            key, Audit("", key.project, now_us(), action, via, f"{key.id} {key.name}".strip())
        )


def _shown(key: ProjectKey) -> Key:
    def moment(at_us: int) -> datetime:
        return datetime.fromtimestamp(at_us // 1_000_000, UTC)

    revoked_at = moment(key.revoked_us) if key.revoked_us else None
    return Key(key.id, key.project, key.name, moment(key.created_us), revoked_at)
