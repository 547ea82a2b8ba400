"""Where a server can be reached: the URLs for agents, and the note that lets commands find it."""

import os
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
from filelock import FileLock, Timeout

from loop_guard.config.file import replace_file
from loop_guard.config.schema import Config
from proxy import tls

SERVER_FILE = "server.json"
TOKEN_FILE = "token"
BASE_URL_VARIABLES = {
    "OPENAI_BASE_URL": "openai",
    "ANTHROPIC_BASE_URL": "anthropic",
    "GOOGLE_GEMINI_BASE_URL": "gemini",
}
_ADD_THEIR_OWN_VERSION = ("anthropic", "google", "zai")


class Addresses(msgspec.Struct):
    proxy_url: str
    dashboard_url: str
    pid: int
    config: str = ""
    """The policy file."""
    certificate: str = ""
    """The server's, when it speaks TLS."""

    def trust(self) -> ssl.SSLContext:
        return tls.trusting(self.certificate)

    def link(self, token: str, path: str = "/") -> str:
        """Opens the page signed in."""
        return f"{self.dashboard_url}{path}?token={quote(token, safe='+/=$')}"

    @contextmanager
    def published(self, data_dir: Path) -> Iterator[None]:
        note = data_dir / SERVER_FILE
        note.unlink(missing_ok=True)
        with _lock(data_dir):
            with suppress(OSError):  # on a full disk the proxy still runs
                _write_private(note, msgspec.json.encode(self))
            try:
                yield
            finally:
                note.unlink(missing_ok=True)

    @classmethod
    def load(cls, data_dir: Path) -> "Addresses | None":
        """A killed server leaves its note behind, and its port may since have gone to someone else."""
        try:
            addresses = msgspec.json.decode((data_dir / SERVER_FILE).read_bytes(), type=cls)
            with _lock(data_dir).acquire(blocking=False):
                return None
        except Timeout:
            return addresses
        except (OSError, msgspec.DecodeError):
            return None


def _lock(data_dir: Path) -> FileLock:
    return FileLock(data_dir / "server.lock", mode=0o600)


def base_urls(proxy_url: str, config: Config) -> dict[str, str]:
    urls = {}
    for name, upstream in config.upstreams.items():
        bare = upstream.provider in _ADD_THEIR_OWN_VERSION or upstream.url.endswith("/v1")
        urls[name] = f"{proxy_url}/{name}" + ("" if bare else "/v1")
    return urls


def read_token(data_dir: Path) -> str:
    """Empty when there is none yet."""
    if given := os.environ.get("LOOP_GUARD_TOKEN", "").strip():
        return given
    path = data_dir / TOKEN_FILE
    return path.read_text().strip() if path.exists() else ""


def make_token(data_dir: Path) -> str:
    token = secrets.token_urlsafe(24)
    _write_private(data_dir / TOKEN_FILE, token.encode())
    return token


def _write_private(path: Path, data: bytes) -> None:
    path.touch(0o600)
    replace_file(path, data)
