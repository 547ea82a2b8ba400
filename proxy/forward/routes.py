"""From what a client tells a proxy to the path that it would have used on the relay."""

from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, unquote, urlsplit

from msgspec.structs import replace

from loop_guard.config.schema import Config, Upstream

Address = tuple[str, int]
_LOOPBACK = ("localhost", "::1", "0.0.0.0")
_WHOLE_HOST = "~host"
"""Ends the name of an upstream that stands for the paths outside another's base path."""


@dataclass(frozen=True)
class User:
    """`http://PROJECT[+RUN]:KEY@HOST:PORT`"""

    project: str = ""
    run_id: str = ""
    password: str = ""

    @property
    def name(self) -> str:
        return "+".join(quote(part, safe="") for part in (self.project, self.run_id)).removesuffix("+")

    @property
    def prefix(self) -> str:
        parts = (("p", self.project), ("r", self.run_id))
        return "".join(f"/{mark}/{quote(name, safe='')}" for mark, name in parts if name)


def read_user(proxy_authorization: str) -> User:
    """Raises ValueError."""
    if not proxy_authorization:
        return User()
    scheme, _, encoded = proxy_authorization.partition(" ")
    if scheme.lower() != "basic":
        raise ValueError("not Basic")
    name, _, password = b64decode(encoded.strip(), validate=True).decode().partition(":")
    project, _, run_id = name.partition("+")
    return User(unquote(project), unquote(run_id), password)


def canonical(host: str, port: int) -> Address:
    host = host.lower().rstrip(".")
    return "127.0.0.1" if host in _LOOPBACK else host, port


@lru_cache(maxsize=2048)
def address_of(url: str) -> Address:
    parts = urlsplit(url)
    return canonical(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))


class Routes:
    def __init__(self, config: Callable[[], Config], lent: dict[str, Upstream]) -> None:
        self._config, self._lent = config, lent

    def upstreams_at(self, host: str, port: int) -> dict[str, Upstream]:
        """Empty for a host that is none of our business."""
        address = canonical(host, port)
        return {
            name: upstream
            for name, upstream in (self._lent | self._config().upstreams).items()
            if address_of(upstream.url) == address and not name.endswith(_WHOLE_HOST)
        }

    def relay_path(self, upstreams: dict[str, Upstream], path: str) -> str:
        """The longest base path wins, and among equals the upstream that the policy names last."""
        bases = {name: urlsplit(upstream.url).path for name, upstream in reversed(upstreams.items())}
        bare = path.partition("?")[0] + "/"
        if fitting := [name for name, base in bases.items() if bare.startswith(f"{base}/")]:
            name = max(fitting, key=lambda name: len(bases[name]))
            return f"/{name}{path.removeprefix(bases[name])}"
        # A vendor can serve models under several paths, so the rest of its host is guarded too.
        name, base = next(iter(bases.items()))
        upstream = upstreams[name]
        self._lent[name + _WHOLE_HOST] = replace(upstream, url=upstream.url.removesuffix(base), free=False)
        return f"/{name}{_WHOLE_HOST}{path}"
