"""How far a cluster's hub has taken its proxies' records. Only a hub's store has the table."""

from duckdb import DuckDBPyConnection


def save_mark(db: DuckDBPyConnection, mark: str) -> None:
    db.execute("CREATE TABLE IF NOT EXISTS delivered (mark VARCHAR); DELETE FROM delivered")
    db.execute("INSERT INTO delivered VALUES (?)", [mark])


def load_mark(db: DuckDBPyConnection) -> str:
    exists = "FROM duckdb_tables() WHERE table_name = 'delivered' AND database_name = current_database()"
    return db.execute("FROM delivered").fetchall()[0][0] if db.execute(exists).fetchall() else ""


def named_runs(db: DuckDBPyConnection) -> list[str]:
    query = "SELECT trace_id FROM runs WHERE grouped_by IN ('id', 'session')"
    return [trace_id for (trace_id,) in db.execute(query).fetchall()]
