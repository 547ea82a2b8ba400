"""How far a cluster's hub has taken its proxies' records."""

from duckdb import DuckDBPyConnection

from loop_guard.records import Delivered


def save(db: DuckDBPyConnection, latest: Delivered) -> None:
    db.execute("UPDATE delivered SET mark = ?, alone = ?", [latest.mark, latest.alone])


def load(db: DuckDBPyConnection) -> Delivered:
    return Delivered("", "", 0, *db.execute("SELECT mark, alone FROM delivered").fetchall()[0])


def named_runs(db: DuckDBPyConnection) -> list[str]:
    query = "SELECT trace_id FROM runs WHERE grouped_by IN ('id', 'session')"
    return [trace_id for (trace_id,) in db.execute(query).fetchall()]
