import random
import time
from threading import Event

import duckdb

from collector.seen import Seen
from collector.store import Store
from tests.support.stored import filters_loaded, span


def test_it_says_yes_until_loaded_and_stays_sharp_as_it_grows(monkeypatch):
    monkeypatch.setattr("collector.seen._FIRST_CAPACITY", 100)
    seen, pick = Seen("SELECT 'loaded'", 1e-3), random.Random(0)
    assert "anything" in seen
    seen.load(duckdb.connect(), Event())
    added = ["loaded", *(pick.getrandbits(63) for _ in range(10_000))]
    for item in added[1:]:
        seen.add([item])
    assert all(item in seen for item in added)
    assert sum(pick.getrandbits(63) in seen for _ in range(10_000)) < 200


def test_a_load_forgets_only_what_is_neither_stored_nor_added_meanwhile():
    seen = Seen("SELECT 'stored'", 1e-9)
    seen.add(["stored", "pruned"])
    replaced = seen.set_aside()
    seen.add(["meanwhile"])
    seen.load(duckdb.connect(), Event(), replaced)
    assert seen.among(["stored", "pruned", "meanwhile"]) == {"stored", "meanwhile"}


def test_a_store_that_keeps_running_forgets_removed_runs_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setattr("collector.seen._FIRST_CAPACITY", 50)
    monkeypatch.setattr("collector.store.TIDY_SECONDS", 0.01)
    with Store(tmp_path) as store:
        store.write([span("kept", links=(-10,))])
        store.write([span("gone", links=(-20,))])
        filters_loaded(store)
        store.delete_run("gone")
        for added in range(10_000):
            store.write([span(f"run{added}", links=(added,))])
            if not store.may_have_run("gone") and not store.may_have_links([-20]):
                break
            time.sleep(0.003)
        assert not store.may_have_run("gone") and not store.may_have_links([-20])
        assert store.may_have_run("kept") and store.may_have_links([-10])
        assert all(store.may_have_run(f"run{n}") and store.may_have_links([n]) for n in range(added + 1))
