"""Where transcripts go."""

import os
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from loop_guard.config.file import replace_file
from loop_guard.config.schema import Transcripts

if TYPE_CHECKING:
    from obstore.store import S3Store

_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)


class Target(Protocol):
    def read(self, name: str, /) -> bytes:
        """Empty if there is no such copy."""

    def put(self, name: str, data: bytes, /) -> object: ...

    def delete(self, name: str, /) -> None:
        """It is no fault if there is no such copy."""


def is_bucket(to: str) -> bool:
    return to.startswith("s3://")


def open_target(settings: Transcripts, timeout_s: float = 120) -> Target:
    """Raises ValueError. Contacts nothing."""
    return _bucket(settings, timeout_s) if is_bucket(settings.to) else _Folder(settings.to)


class _Folder:
    def __init__(self, path: str) -> None:
        self._path = Path(path).expanduser()

    def read(self, name: str) -> bytes:
        try:
            return (self._path / name).read_bytes()
        except FileNotFoundError:
            return b""

    def put(self, name: str, data: bytes) -> None:
        path = self._path / name
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        replace_file(path, data)
        path.chmod(0o600)

    def delete(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)


class _Bucket:
    def __init__(self, bucket: "S3Store") -> None:
        self._bucket = bucket

    def read(self, name: str) -> bytes:
        try:
            return bytes(self._bucket.get(name).bytes())
        except FileNotFoundError:
            return b""

    def put(self, name: str, data: bytes) -> None:
        self._bucket.put(name, data)

    def delete(self, name: str) -> None:
        self._bucket.delete(name)


def _bucket(settings: Transcripts, timeout_s: float) -> Target:
    try:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store
    except ImportError:
        raise ValueError(
            "[transcripts] names a bucket, which needs, in the clone: pip install '.[s3]'"
        ) from None
    # With no credentials the library would ask the machine's metadata service, which nobody configured.
    if not settings.instance_role and not any(map(os.environ.get, _CREDENTIAL_VARIABLES)):
        raise ValueError(
            "[transcripts] names a bucket, and there are no credentials. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or instance_role = true."
        )
    given: Any = {key: value for key in ("endpoint", "region") if (value := getattr(settings, key))}
    plain_http = (settings.endpoint or "").startswith("http:")
    try:
        bucket = S3Store.from_url(
            settings.to,
            config=given,
            client_options={"allow_http": plain_http, "timeout": timedelta(seconds=timeout_s)},
            retry_config={"max_retries": 0},  # the queue retries, and holds up no other run meanwhile
        )
    except BaseError as error:
        raise ValueError(f"[transcripts] cannot be followed: {str(error).splitlines()[0]}") from None
    return _Bucket(bucket)
