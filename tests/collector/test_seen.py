import random
from threading import Event

import duckdb

from collector.seen import Seen


def test_it_says_yes_until_loaded_and_stays_sharp_as_it_grows(monkeypatch):
    monkeypatch.setattr("collector.seen._FIRST_CAPACITY", 100)
    seen, pick = Seen(1e-3), random.Random(0)
    assert "anything" in seen
    seen.load(duckdb.connect(), "SELECT 'loaded'", Event())
    added = ["loaded", *(pick.getrandbits(63) for _ in range(10_000))]
    for item in added[1:]:
        seen.add([item])
    assert all(item in seen for item in added)
    assert sum(pick.getrandbits(63) in seen for _ in range(10_000)) < 200
