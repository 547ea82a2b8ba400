"""These tests are collected only under `python -m tests.clients`, which isolates them."""

import os
import socket
from pathlib import Path

import pytest

from tests.support.clients import Bench

INSTALLED = os.environ.get("LOOP_GUARD_CLIENTS_ISOLATED")
collect_ignore_glob = [] if INSTALLED else ["*"]


@pytest.fixture
def bench(proxy, tmp_path, monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Use `python -m tests.clients`."
    return Bench(proxy, Path(INSTALLED), tmp_path, monkeypatch)
