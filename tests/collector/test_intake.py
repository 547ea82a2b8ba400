"""A full disk, by a limit on the size of this process's files."""

import os
from contextlib import contextmanager

import pytest

from collector.store import Store, StoreError
from loop_guard.records import CallStarted
from tests.support.stored import T0, content, filters_loaded, query, runs, span, texts

resource = pytest.importorskip("resource", reason="needs RLIMIT_FSIZE")


@contextmanager
def files_up_to(size_bytes):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def refused(store, records):
    with pytest.raises(OSError):
        store.write(records)


@pytest.mark.parametrize("room_bytes", [0, 20], ids=["no room", "room for part of a frame"])
def test_spans_wait_in_memory_and_are_written_first_when_space_returns(store, room_bytes):
    store.write([span()])
    written = store.health().backlog_bytes
    store.flush()
    with files_up_to(written + room_bytes):
        refused(store, [content("lost"), span(step=2)])
        refused(store, [CallStarted("a", "p", T0, "refused", cost_nusd=99)])
        health = store.health()
    assert (health.failing, health.records_lost) == (True, 1)
    assert health.last_error
    store.write([content("kept"), span(step=3)])
    assert store.load_run("a") == [span(step=step) for step in (1, 2, 3)]
    assert (texts(store), runs(store)["a"].calls_in_flight, store.health().failing) == (["kept"], 0, False)


def test_a_run_is_never_loaded_without_what_waits_and_recovery_needs_no_new_call(store):
    with files_up_to(0):
        refused(store, [span()])
        with pytest.raises(StoreError):
            store.load_run("a")
    assert not store.health().failing
    assert store.load_run("a") == [span()]


def test_filters_that_are_made_again_keep_a_run_that_waits(store):
    filters_loaded(store)
    with files_up_to(0):
        refused(store, [span()])
        store._load(store._runs, again=True)
    assert store.may_have_run("a")


def test_what_waits_is_bounded_and_is_written_at_the_close(tmp_path, monkeypatch):
    monkeypatch.setattr("collector.intake.MAX_HELD_RECORDS", 2)
    with Store(tmp_path) as store, files_up_to(0):
        for step in range(1, 6):
            refused(store, [span(step=step)])
    assert store.health().records_lost == 3
    with Store(tmp_path) as store:
        assert store.load_run("a") == [span(), span(step=2)]


@pytest.mark.parametrize(
    ("checkpoint_at", "chars", "cause"), [("16MB", 200_000, r"duckdb\.wal"), ("1KB", 2000, "invalidated")]
)
def test_when_duckdb_cannot_write_the_journal_keeps_everything(
    store, monkeypatch, checkpoint_at, chars, cause
):
    monkeypatch.setattr("collector.writer.BATCH_SECONDS", 60)
    with store.cursor() as db:
        db.execute(f"SET checkpoint_threshold = '{checkpoint_at}'")
    store.write([span(), content(os.urandom(chars).hex())])
    with files_up_to(100_000), pytest.raises(StoreError, match=cause):
        store.flush()
    assert store.health().failing
    store.write([span(step=2)])
    assert store.load_run("a") == [span(), span(step=2)]
    assert (store.spend_since(0), len(texts(store)), store.health().failing) == ([("p", T0, 20)], 1, False)


def test_a_nearly_full_disk_puts_off_checkpoints_until_there_is_room(store, monkeypatch):
    thresholds = []
    for room_bytes in (0, 2**62, 0):
        monkeypatch.setattr("collector.database._CHECKPOINT_ROOM_BYTES", room_bytes)
        store.write([span()])
        thresholds += query(store, "SELECT current_setting('checkpoint_threshold')")
    assert thresholds[0] == thresholds[2] != thresholds[1]
