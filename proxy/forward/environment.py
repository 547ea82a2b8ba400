"""The variables that send a command through the forward proxy and have it trust our certificates."""

import hashlib
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, urlsplit

import certifi

from loop_guard.config.file import replace_file
from proxy.forward.routes import User

_REPLACING = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO")
"""The file that one of these names is all that its readers trust."""
_ADDING = ("NODE_EXTRA_CA_CERTS", "DENO_CERT")


def forwarded(had: Mapping[str, str], url: str, ca_file: Path, user: User, relay_url: str) -> dict[str, str]:
    """Raises OSError."""
    # Some clients send no user name without a password.
    proxy_url = url.replace("://", f"://{quote(user.name, safe='+')}:{user.password or 'x'}@", 1)
    # A host in the command's own NO_PROXY would go round the guards. The server's applies to tunnels.
    relay = urlsplit(relay_url).netloc
    proxies = {"http_proxy": proxy_url, "https_proxy": proxy_url, "no_proxy": "" if "[" in relay else relay}
    proxies |= {name.upper(): value for name, value in proxies.items()}
    usual = _usual_authorities(had)
    trusted = {name: _bundle(_read(had.get(name)) or usual, ca_file) for name in _REPLACING}
    trusted |= {name: _bundle(_read(had.get(name)), ca_file) for name in _ADDING}
    return {**had, **proxies, **trusted, "NODE_USE_ENV_PROXY": "1"}


def _usual_authorities(had: Mapping[str, str]) -> bytes:
    """What a client with no file of its own may have been trusting."""
    files = [had.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().openssl_cafile, certifi.where()]
    if folder := had.get("SSL_CERT_DIR"):
        files += map(str, sorted(Path(folder).glob("*.[0-9]")))
    return b"\n".join(map(_read, files))


def _read(file: str | None) -> bytes:
    return Path(file).read_bytes() if file and Path(file).is_file() else b""


def _bundle(authorities: bytes, ca_file: Path) -> str:
    """Named by its content, so commands share it and it outlasts what they leave running."""
    ours = ca_file.read_bytes()
    content = authorities if ours in authorities else authorities + b"\n" + ours
    path = ca_file.with_name(f"bundle-{hashlib.sha256(content).hexdigest()[:16]}.pem")
    if not path.exists():
        replace_file(path, content)
    return str(path)
