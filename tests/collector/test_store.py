import os
import random
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec.structs import replace

from collector.store import Store, StoreError, StoreLockedError
from loop_guard import records as r
from loop_guard.budgets.ledger import QUARTER_US
from loop_guard.calls import Message
from tests.support.stored import T0, content, query, runs, span, texts

ROOT = Path(__file__).parents[2]


def test_a_run_comes_back_as_it_was_written(store):
    head = ("a", "p", T0)
    kept = [
        r.RunOpened(*head, "Naïve 🙂\x00", succeeded=True),
        r.AgentStarted(*head),
        span(calls=(r.AskedCall("t", "read", "c", "valid"),), links=(-(2**63), 5), resume_state=b"\0\xff"),
        r.Edit(*head, -7, 1, 2, 3, "cut"),
        r.ToolSpan(*head, name="read", result_index=-1),
        r.Event(*head, "stop", "max_steps", steps=(1, 2)),
        r.Finding(*head, "rule"),
        span(step=2, cost_nusd=None, first_token_ms=1.5),
        r.Audit(*head, "resume"),
    ]
    store.write([r.CallStarted(*head, "s1"), content("hello"), span("other")])
    store.write(kept)
    assert store.load_run("a") == kept
    assert store.load_run("unknown") == []


def test_a_cursor_sees_what_was_just_written(store):
    store.write([span()])
    with store.cursor() as db:
        assert db.execute("SELECT steps FROM runs").fetchall() == [(1,)]


def test_a_cursor_waits_for_a_slow_batch(store):
    busy = threading.Event()
    store.subscribe(lambda records: busy.is_set() or (busy.set(), time.sleep(1)))
    store.write([span("first")])
    with suppress(StoreError):
        store.flush(0)
    assert busy.wait(30)
    store.write([span("second")])
    with store.cursor() as db:
        assert db.execute("SELECT count(*) FROM runs").fetchall() == [(2,)]


def test_content_is_stored_once_across_runs_and_restarts(tmp_path):
    for run in "ab":
        with Store(tmp_path) as store:
            store.write([content("same", run), content("same", run), content(run, run)])
            store.flush()
            store.write([content("same", "c")])
            found = store.load_messages([content("same").key, content("absent").key])
            count = query(store, "SELECT count(*) FROM contents")
    assert found == {content("same").key: Message("user", "same")}
    assert count == [(3,)]


def test_keys_that_begin_alike_are_told_apart(store):
    first, second = (replace(content(text), key=bytes(15) + text.encode()) for text in "xy")
    store.write([first])
    store.flush()
    store.write([second])
    assert store.load_messages([second.key]) == {second.key: Message("user", "y")}


def test_links_find_the_newest_eight_runs(store):
    store.write([span(f"run{n}", links=(n + 100, 7)) for n in range(10)])
    assert store.find_runs([7, 8]) == [f"run{n}" for n in range(9, 1, -1)]
    assert store.find_runs([100]) == store.find_runs([7, 100])[:1] == ["run0"]
    assert store.find_runs([8]) == store.find_runs([]) == []


def test_memory_knows_old_and_new_runs_and_rules_out_others(tmp_path):
    with Store(tmp_path) as store:
        store.write([span("old", links=(1,))])
    with Store(tmp_path) as store:
        assert store.may_have_run("old") and store.may_have_links([1])
        store.write([span("new", links=(2,))])
        for _ in range(1000):  # until the filters are loaded
            if store.may_have_links([3]):
                time.sleep(0.01)
        assert [store.may_have_run(run) for run in ("old", "new", "other")] == [True, True, False]
        assert [store.may_have_links([9, link]) for link in (1, 2, 3)] == [True, True, False]


def test_spend_is_by_project_and_quarter_hour_and_leaves_out_imports(store):
    store.write([span(at_us=T0 - 1), span(), r.RunOpened("old", "p", T0, grouped_by="import")])
    store.flush()
    store.write([span(at_us=T0 + QUARTER_US - 1), span("b", project="q"), span("old"), span(cost_nusd=None)])
    assert store.spend_since(T0) == store.spend_since(T0 + 1) == [("p", T0, 20), ("q", T0, 10)]
    assert store.spend_since(0)[0] == ("p", T0 - QUARTER_US, 10)


def test_wide_events_and_audits_make_no_run(store):
    wide = [r.Event("", "p", T0, "stop", "human"), r.Event("", "", T0, "resume")]
    store.write([*wide, r.Audit("gone", "p", T0, "delete"), r.Event("a", "p", T0)])
    assert store.load_wide_events() == wide
    assert list(runs(store)) == ["a"]


@pytest.mark.parametrize(
    ("bad", "stored"),
    [
        ({"error": "a\x00b"}, {"error": "a\x00b"}),
        ({"error": "a\ud83d"}, {"error": "a?"}),
        ({"duration_ms": float("nan")}, {"duration_ms": 0}),
        ({"duration_ms": 1e300}, {"duration_ms": 1e300}),
        ({"first_token_ms": float("inf")}, {"first_token_ms": 0}),
        ({"input_tokens": 10**30}, {"input_tokens": 2**63 - 1}),
        ({"cost_nusd": 2**63}, {"cost_nusd": 2**63 - 1}),
        ({"links": (2**64 - 1,)}, {"links": (2**63 - 1,)}),
        ({"at_us": -(10**30)}, {"at_us": -(2**63)}),
    ],
    ids=ascii,
)
def test_one_bad_value_in_100_spans_loses_none(store, bad, stored):
    spans = [span(step=step, **(bad if step == 50 else {})) for step in range(1, 101)]
    store.write(spans)
    assert store.load_run("a") == [*spans[:49], span(step=50, **stored), *spans[50:]]
    assert runs(store)["a"].steps == 100


def test_a_record_of_the_wrong_shape_is_counted_and_the_rest_are_kept(store):
    store.write([span(), span(step=2, input_tokens="many"), span(step=3)])
    assert [record.step for record in store.load_run("a")] == [1, 3]
    assert store.health().records_lost == 1


def test_a_message_past_the_limit_is_counted_and_its_span_is_kept(store, monkeypatch):
    monkeypatch.setattr("collector.contents.MAX_CONTENT_BYTES", 100)
    store.write([content("x" * 100), content("small"), span()])
    assert (store.load_run("a"), texts(store), store.health().records_lost) == ([span()], ["small"], 1)


def test_subscribers_get_each_record_once_although_one_of_them_fails(store):
    seen = []
    store.subscribe(lambda records: 1 / 0)
    store.subscribe(seen.extend)
    for step in (1, 2):
        store.write([span(step=step)])
        store.flush()
    assert seen == [span(), span(step=2)]


def test_records_are_committed_with_no_reader_asking(store, monkeypatch):
    monkeypatch.setattr("collector.writer.BATCH_SECONDS", 0.01)
    monkeypatch.setattr("collector.writer.SMALL_BATCH_SECONDS", 0.01)
    committed = threading.Event()
    store.subscribe(lambda records: committed.set())
    store.write([span()])
    assert committed.wait(30)


def test_a_call_in_flight_at_the_end_is_charged_once(tmp_path):
    with Store(tmp_path) as store:
        store.write([r.CallStarted("a", "p", T0, f"s{n}", 0, "m", 100, 20, 500) for n in (1, 2)])
        store.write([span()])
    for _ in range(2):
        with Store(tmp_path) as store:
            _, crashed = store.load_run("a")
            assert (crashed.span_id, crashed.outcome, crashed.usage_estimated) == ("s2", "crashed", True)
            assert (crashed.input_tokens, crashed.output_tokens, crashed.step) == (100, 20, 0)
            assert store.spend_since(0) == [("p", T0, 510)]
            assert runs(store)["a"].state == "error"


def test_a_reply_that_waited_for_approval_at_the_end_waits_no_more(tmp_path):
    with Store(tmp_path) as store:
        store.write([span(continues=True), r.Event("a", "p", T0, "wait", ref="held")])
    with Store(tmp_path) as store:
        closing = store.load_run("a")[-1]
        assert (closing.kind, closing.ref, runs(store)["a"].state) == ("deny", "held", "running")


KILLED = """
import itertools, pathlib, sys
import collector.journal, collector.writer
from loop_guard.budgets.ledger import QUARTER_US
from collector.store import Store
from loop_guard.records import CallStarted
from tests.support.stored import T0, content, span
collector.journal.SEGMENT_BYTES = 20_000
collector.writer.BATCH_SECONDS = collector.writer.SMALL_BATCH_SECONDS = 0
store, run = Store(pathlib.Path(sys.argv[1])), sys.argv[2]
print(0, flush=True)
for step in range(1, 20_000):
    store.write([CallStarted(run, "p", T0, f"s{step}", cost_nusd=10)])
    store.write([content(f"{run} {step}", run), span(run, step)])
    print(step, flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_kill_9_loses_no_written_call_and_counts_none_twice(tmp_path):
    """The first kill comes just after the migration. LOOP_GUARD_KILL_ROUNDS sets how many follow."""
    answered, pick = {}, random.Random(0)
    for n in range(1 + int(os.environ.get("LOOP_GUARD_KILL_ROUNDS", 2))):
        command = [sys.executable, "-c", KILLED, tmp_path, f"run{n}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as child:
            lines = [child.stdout.readline() for _ in range(pick.randrange(500, 3000) if n else 1)]
            child.kill()
            answered[f"run{n}"] = int([*lines, *child.stdout][-1])
    with Store(tmp_path) as store:
        rows = runs(store)
        for run, steps in answered.items():
            stored = [record.step for record in store.load_run(run) if record.step]
            assert stored in (list(range(1, steps + 1)), list(range(1, steps + 2)))
            assert (rows[run].steps if run in rows else 0) == len(stored)
        [(steps, cost)] = query(store, "SELECT count_if(step > 0), sum(cost_nusd) FROM model_spans")
        assert query(store, "SELECT count(*) FROM contents") == [(steps,)]
        assert store.spend_since(0) == [("p", T0, cost)]


def test_a_stalled_writer_is_shown_and_holds_up_no_write_and_loses_nothing(store, monkeypatch):
    monkeypatch.setattr("collector.writer.STALL_SECONDS", 0)
    stalled, released = threading.Event(), threading.Event()
    store.subscribe(lambda records: (stalled.set(), released.wait(30)))
    store.write([span()])
    with pytest.raises(StoreError, match="too far behind"):
        store.flush(0.01)
    assert stalled.wait(30)
    for step in range(2, 22):
        store.write([span(step=step), content(f"{step}" * 300_000)])
    health = store.health()
    released.set()
    assert health.backlog_bytes > 9_000_000 and health.failing and "taken no records" in health.last_error
    assert runs(store)["a"].steps == 21
    assert store.health().backlog_bytes == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes")
def test_the_folder_is_private(tmp_path):
    tmp_path.chmod(0o755)
    with Store(tmp_path) as store:
        store.write([span()])
        store.flush()
        paths = [tmp_path, *tmp_path.rglob("*")]
        assert {path.name: path.stat().st_mode & 0o77 for path in paths} == {path.name: 0 for path in paths}


def test_a_second_store_on_the_folder_is_refused(store):
    with pytest.raises(StoreLockedError, match="in use by another loop-guard"):
        Store(store.data_dir)


def test_a_folder_that_cannot_be_made_is_one_clear_line(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match=r"^Cannot write to the data folder [^\n]*$"):
        Store(tmp_path / "file" / "data")


def test_a_corrupt_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.duckdb").write_bytes(b"not a database" * 1000)
    for _ in range(2):
        with pytest.raises(StoreError, match=r"^Cannot open the store [^\n]*$"):
            Store(tmp_path)
    assert (tmp_path / "store.duckdb").read_bytes() == b"not a database" * 1000


def test_a_folder_may_have_any_name(tmp_path):
    with Store(tmp_path / "O'Brien's dåta [1]") as store:
        store.write([span()])
        assert store.load_run("a") == [span()]
        assert store.health().size_bytes > 0


def test_a_closed_store_refuses_writes(store):
    store.close()
    with pytest.raises(OSError, match="closed"):
        store.write([span()])
