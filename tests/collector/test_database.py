import asyncio
from contextlib import closing

import pytest

from collector.database import Database
from collector.store import Store, StoreError
from tests.support.server import until
from tests.support.stored import runs, span

CACHED = "SELECT memory_usage_bytes FROM duckdb_memory() WHERE tag = 'BASE_TABLE'"


def ask(database, sql):
    with database.cursor() as db:
        return db.execute(sql).fetchall()[0][0]


def test_the_cache_is_dropped_unless_someone_is_reading_and_nothing_else_changes(tmp_path):
    with closing(Database(tmp_path / "store.duckdb")) as database:
        with database.cursor() as db:
            db.execute("CREATE TABLE wide AS SELECT hash(range) AS n FROM range(2000000); CHECKPOINT")
            db.execute("INSERT INTO wide SELECT hash(-range) FROM range(5000)")
        total, limit = ask(database, "SELECT sum(n) FROM wide"), "SELECT current_setting('memory_limit')"
        before = ask(database, limit)
        with database.cursor():
            database.drop_cache()
        assert ask(database, CACHED) > 10 << 20
        database.drop_cache()
        assert ask(database, CACHED) < 3 << 20
        assert (ask(database, "SELECT sum(n) FROM wide"), ask(database, limit)) == (total, before)


async def test_closing_ends_a_query_that_is_still_running_and_frees_the_file(tmp_path):
    sign = tmp_path / "running.csv"

    def read_at_length(store):
        with store.cursor() as db:
            db.execute(f"COPY runs TO '{sign}'; SELECT sum(hash(range)) FROM runs, range(2000000000)")
            db.fetchall()

    with Store(tmp_path) as store:
        store.write([span()])
        store.flush()
        reader = asyncio.create_task(asyncio.to_thread(read_at_length, store))
        await until(sign.exists)
    assert not list(tmp_path.glob("*.wal"))
    with Store(tmp_path) as store:
        assert list(runs(store)) == ["a"]
    with pytest.raises(StoreError):
        await reader
