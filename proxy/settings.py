"""What a server is started with, as against the policy, which can change while it runs."""

from dataclasses import dataclass
from pathlib import Path


class StartError(Exception):
    """One line that says why the server cannot start."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    config: Path
    data_dir: Path
    host: str = "127.0.0.1"
    port: int = 4100
    dashboard_port: int = 4101
    forward_port: int | None = None
    """Zero, for any of these ports, takes one that is free."""
    drain_s: float = 20.0
    """How long calls in flight may take to finish at shutdown."""
    tls_cert: Path | None = None
    tls_key: Path | None = None
