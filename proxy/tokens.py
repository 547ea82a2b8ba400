"""The tokens that a starting server will take on the dashboard's port. Each function raises `StartError`."""

import os
from pathlib import Path

from proxy.addresses import make_token, read_token
from proxy.settings import StartError


def main_token(data_dir: Path) -> str:
    try:
        return read_token(data_dir) or make_token(data_dir)
    except OSError as error:
        raise StartError(f"The dashboard's token cannot be kept in {data_dir}: {error.strerror}.") from None


def lesser_tokens(token: str) -> dict[str, str]:
    given = {}
    for name in ("read_token", "traces_token"):
        given[name] = os.environ.get(variable := f"LOOP_GUARD_{name.upper()}", "").strip()
        if given[name] == token:
            raise StartError(f"{variable} is the same as the token that can do everything. Choose another.")
    return given
