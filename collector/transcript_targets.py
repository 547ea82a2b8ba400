"""Where transcripts go."""

import os
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from loop_guard.config.file import replace_file
from loop_guard.config.schema import Transcripts

Put = Callable[[str, bytes], object]

_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)


def open_target(settings: Transcripts) -> Put:
    """Raises ValueError. Contacts nothing."""
    if settings.to.startswith("s3://"):
        return _bucket(settings)
    return partial(_into_folder, Path(settings.to).expanduser())


def _into_folder(folder: Path, name: str, data: bytes) -> None:
    path = folder / name
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    replace_file(path, data)


def _bucket(settings: Transcripts) -> Put:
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
            client_options={"allow_http": plain_http, "timeout": timedelta(minutes=2)},
            retry_config={"max_retries": 0},  # the queue retries, and holds up no other run meanwhile
        )
    except BaseError as error:
        raise ValueError(f"[transcripts] cannot be followed: {str(error).splitlines()[0]}") from None
    return bucket.put
