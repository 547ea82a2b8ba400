"""`python -m tests.collector.test_migrations` writes the kept store of the current format."""

import tarfile
import tempfile
from pathlib import Path

import duckdb
import pytest

from collector import migrations
from collector.keys import ProjectKey
from collector.store import Store, StoreError
from collector.summary import RunRow
from collector.tables import TABLES, column_list
from loop_guard import records as r
from tests.support.stored import T0, content, query, runs, span, texts

KEPT = Path(__file__).with_name("formats")
HEAD = ("a", "p", T0)
RUN = [
    r.RunOpened(*HEAD, "Title"),
    r.AgentStarted(*HEAD),
    span(calls=(r.AskedCall("t", "read"),), reply_key=content("stored").key, links=(1,), continues=True),
    r.ToolSpan(*HEAD, "t", step=1, name="read"),
    r.Edit(*HEAD, 7, note="cut"),
    r.Finding(*HEAD, "rule"),
    r.Event(*HEAD, "stop", "human", steps=(1,)),
    r.Audit(*HEAD, "stop"),
]
KEY = ProjectKey("lgk_id", "digest", "p", "name", T0)


def keep_current_format():
    """Run `b` is in the journal only, and has a call in flight."""
    with tempfile.TemporaryDirectory() as folder:
        with Store(Path(folder)) as store:
            store.write([content("stored"), *RUN])
            store.save_key(KEY, r.Audit("", "p", T0, "create_key"))
        with Store(Path(folder)) as store:
            store.write(
                [content("journaled", "b"), span("b"), r.CallStarted("b", "p", T0, "s2", cost_nusd=5)]
            )
            KEPT.mkdir(exist_ok=True)
            with tarfile.open(KEPT / f"{len(migrations.MIGRATIONS)}.tar.xz", "w:xz") as archive:
                for name in ("store.duckdb", "journal"):
                    archive.add(Path(folder, name), name)


@pytest.mark.parametrize("number", range(1, len(migrations.MIGRATIONS) + 1))
def test_a_store_of_each_format_opens_whole_and_goes_on(tmp_path, number):
    with tarfile.open(KEPT / f"{number}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with Store(tmp_path) as store:
        store.write([span(step=2)])
        assert store.load_run("a") == [*RUN, span(step=2)]
        assert {run: row.state for run, row in runs(store).items()} == {"a": "stopped", "b": "error"}
        assert texts(store) == ["journaled", "stored"]
        assert store.spend_since(0) == [("p", T0, 35)]
        assert store.load_keys() == [KEY]


@pytest.mark.parametrize(("struct", "table"), [*TABLES.items(), (RunRow, "runs")])
def test_the_migrations_lead_to_the_columns_of_todays_records(store, struct, table):
    """A field that is moved, removed, retyped or added to a nested struct needs a migration."""
    expected = duckdb.connect().execute(f"CREATE TABLE wanted ({column_list(struct)}); DESCRIBE wanted")
    stored = [column[:2] for column in query(store, f"DESCRIBE {table}") if column[0] != "seq"]
    assert stored == [column[:2] for column in expected.fetchall()]


def changed_store(data_dir, sql):
    with Store(data_dir) as store:
        store.write(RUN)
    with duckdb.connect(data_dir / "store.duckdb") as db:
        db.execute(f"PRAGMA disable_checkpoint_on_shutdown; {sql}")


@pytest.mark.parametrize("change", ["UPDATE store_format SET format = 99", "ALTER TABLE edits ADD later INT"])
def test_a_newer_store_is_refused_untouched(tmp_path, change):
    def files():
        return {path: path.read_bytes() for path in tmp_path.glob("store.duckdb*")}

    changed_store(tmp_path, change)
    before = files()
    with pytest.raises(StoreError, match="newer loop-guard"):
        Store(tmp_path)
    assert files() == before


def test_a_new_field_gets_its_column_and_old_rows_get_its_default(tmp_path):
    dropped = {"model_spans": "resume_state", "events": "steps", "openings": "succeeded", "runs": "session"}
    dropped |= {"tool_spans": "siblings", "agents": "kind"}
    changed_store(tmp_path, ";".join(f"ALTER TABLE {table} DROP {name}" for table, name in dropped.items()))
    with Store(tmp_path) as store:
        store.write([span(step=2)])
        assert store.load_run("a") == [*RUN[:6], r.Event(*HEAD, "stop", "human"), RUN[7], span(step=2)]


def test_a_migration_that_fails_leaves_nothing_and_one_that_works_runs_once(tmp_path, monkeypatch):
    def open_with(sql):
        monkeypatch.setattr(migrations, "MIGRATIONS", (*released, lambda db: db.execute(sql)))
        return Store(tmp_path)

    released = migrations.MIGRATIONS
    Store(tmp_path).close()
    with pytest.raises(StoreError, match="absent"):
        open_with("CREATE TABLE added AS SELECT 1; FROM absent")
    for _ in range(2):
        with open_with("CREATE TABLE added AS SELECT 2") as store:
            assert query(store, "FROM added") == [(2,)]


if __name__ == "__main__":
    keep_current_format()
