from collector import batch, contents
from tests.support.stored import content, filters_loaded, query, span, texts


def write_run(store, name):
    store.write([content("The system prompt.", name), content(name, name), span(name)])
    store.flush()


def test_a_new_run_with_a_known_system_prompt_scans_no_table(store, monkeypatch):
    filters_loaded(store)
    write_run(store, "a")
    write_run(store, "b")
    scans = []
    monkeypatch.setattr(batch, "select", lambda *_: scans.append("runs") or [])
    monkeypatch.setattr(contents, "among", lambda *_: scans.append("contents") or "false")
    write_run(store, "c")
    assert scans == []
    assert query(store, "SELECT count(*) FROM contents") == [(4,)]


def test_a_message_that_came_often_is_stored_again_after_its_deletion(store):
    for name in "ab":
        write_run(store, name)
    for name in "ab":
        store.delete_run(name)
    assert not texts(store)
    write_run(store, "c")
    assert texts(store) == ["The system prompt.", "c"]


def test_a_run_that_the_writer_has_forgotten_keeps_its_one_row(store, monkeypatch):
    monkeypatch.setattr(batch, "_KEPT_TALLIES", 1)
    filters_loaded(store)
    for name in "aba":
        write_run(store, name)
    assert query(store, "SELECT trace_id, model_calls FROM runs ORDER BY 1") == [("a", 2), ("b", 1)]
