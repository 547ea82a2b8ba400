"""How far a cluster's hub has taken its proxies' records. Only a hub's store has the table."""

from duckdb import DuckDBPyConnection

from loop_guard.records import Delivered


def save(db: DuckDBPyConnection, latest: Delivered) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS delivered (mark VARCHAR, alone BOOLEAN); DELETE FROM delivered")
    db.execute("INSERT INTO delivered VALUES (?, ?)", [latest.mark, latest.alone])


def load(db: DuckDBPyConnection) -> Delivered:
    exists = "FROM duckdb_tables() WHERE table_name = 'delivered' AND database_name = current_database()"
    row = db.execute("FROM delivered").fetchall()[0] if db.execute(exists).fetchall() else ("", True)
    return Delivered("", "", 0, *row)


def named_runs(db: DuckDBPyConnection) -> list[str]:
    query = "SELECT trace_id FROM runs WHERE grouped_by IN ('id', 'session')"
    return [trace_id for (trace_id,) in db.execute(query).fetchall()]
