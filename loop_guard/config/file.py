"""The policy file on disk: the last good policy, reloads and saves."""

import os
import shutil
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import RLock

from loop_guard.config.describe import Setting, describe_changes, sources
from loop_guard.config.edit import DEFAULTS, TOTAL, edited
from loop_guard.config.errors import ConfigError, ConflictError
from loop_guard.config.parse import near_project, parse, read_toml
from loop_guard.config.schema import Config, project_name

__all__ = [
    "DEFAULTS",
    "TOTAL",
    "ConfigError",
    "ConflictError",
    "PolicyFile",
    "Setting",
    "describe_changes",
    "near_project",
    "replace_file",
]

MAX_BYTES = 1 << 20
_LOCK_WAIT_SECONDS = 5

Changes = Mapping[str, object | None]
Stamp = tuple[int, ...]


class PolicyFile:
    """Reads nothing until `load`. Its methods can be called from any thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = parse("", str(path))
        """The last good policy."""
        self.error: str | None = None
        """Why the file as it is now is not in force."""
        self.version = _version(b"")
        """Of the file as it was last read, good or bad."""
        self._good_text = ""
        self._read_stamp: Stamp | None = None
        self._seen_stamp: Stamp | None = None
        self._lock = RLock()

    def load(self) -> Config:
        """A missing file is an empty policy."""
        return self._load(allow_empty=True)

    def refresh(self) -> bool:
        """Whether `config` or `error` changed. An edit is taken up by the second call that finds it, so
        that a file caught in the middle of a save lifts no limit."""
        with self._lock:
            stamp, seen = self._stamp(), self._seen_stamp
            self._seen_stamp = stamp
            if stamp == self._read_stamp or stamp != seen:
                return False
            before = self.config, self.error
            with suppress(ConfigError):
                self._load(allow_empty=not self._good_text.strip())
            return (self.config, self.error) != before

    def table(self, name: str) -> str:
        """A person may leave out the brackets of `DEFAULTS` and `TOTAL`, unless a project has that name."""
        if project_name(name) in self.config.projects:
            return name
        return {"defaults": DEFAULTS, "total": TOTAL}.get(project_name(name), name)

    @property
    def is_blank(self) -> bool:
        return self.error is None and not self._good_text.strip()

    def preview(self, project: str, changes: Changes) -> Config:
        """The policy that `set` would save."""
        return self._changed(self._read(), project, changes)[1]

    def set(self, project: str, changes: Changes, expected_version: str | None = None) -> Config:
        """Saves changes to a project, `DEFAULTS` or `TOTAL`, all or none. A value is of its key's type, or
        text as a person types it. None or blank text removes a key; "none" lifts a limit."""
        from filelock import FileLock

        target = self.path.resolve()
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with self._lock, FileLock(target.with_name(f".{target.name}.lock"), _LOCK_WAIT_SECONDS):
                data = self._read()
                self._expect(data, expected_version)
                text, _ = self._changed(data, project, changes)
                self._expect(self._read(), _version(data))  # An editor takes no lock.
                replace_file(target, (BOM_UTF8 if data.startswith(BOM_UTF8) else b"") + text.encode())
                return self.load()
        except OSError as error:
            raise self._error(f"cannot be saved: {error.strerror or error}") from None

    def sources(self, project: str) -> dict[str, Setting]:
        with self._lock:
            return sources(self.config, read_toml(self._good_text, str(self.path)), project)

    def _load(self, allow_empty: bool) -> Config:
        with self._lock:
            self._read_stamp = self._seen_stamp = self._stamp()
            try:
                data = self._read()
                self.version = _version(data)
                text = self._decode(data)
                if not text.strip() and not allow_empty:
                    raise self._error("is missing or empty. To lift every limit, leave only a comment in it")
                self.config = parse(text, str(self.path))
            except ConfigError as error:
                self.error = str(error)
                raise
            self._good_text, self.error = text, None
            return self.config

    def _changed(self, data: bytes, project: str, changes: Changes) -> tuple[str, Config]:
        text = self._decode(data)
        if not text.strip():
            text = self._good_text  # Its limits are still in force, and one change must not lift the rest.
        read_toml(text, str(self.path))
        text = edited(text, project, changes)
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ConfigError("the change holds text that is not valid Unicode") from None
        return text, parse(text, str(self.path))

    def _expect(self, data: bytes, version: str | None) -> None:
        if version is not None and _version(data) != version:
            raise self._error("was edited meanwhile. Look at it again, then repeat the change", ConflictError)

    def _stamp(self) -> Stamp:
        try:
            stat = self.path.stat()
        except OSError:
            return ()
        return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

    def _read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise self._error(f"is larger than {MAX_BYTES >> 20} MiB, the most that a policy file can be")
        return data

    def _decode(self, data: bytes) -> str:
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as cause:
            error = self._error("is not UTF-8. Save it with the encoding UTF-8")
            error.line = data.count(b"\n", 0, cause.start) + 1
            raise error from None

    def _error(self, problem: str, kind: type[ConfigError] = ConfigError) -> ConfigError:
        error = kind(f"the file {problem}")
        error.source = str(self.path)
        return error


def replace_file(path: Path, data: bytes) -> None:
    """A reader, or a crash, finds either the old content or the new. The file keeps its mode."""
    with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def _version(data: bytes) -> str:
    return sha256(data).hexdigest()[:16]
