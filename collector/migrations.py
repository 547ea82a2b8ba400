"""The store's format. A store's format number is how many of `MIGRATIONS` it has had."""

from duckdb import DuckDBPyConnection

from collector.summary import RunRow
from collector.tables import TABLES, column_list

SPEND_BUCKET_US = 15 * 60 * 1_000_000
"""Every time zone's hours start on a multiple of this."""


def _create_tables(db: DuckDBPyConnection) -> None:
    for struct, table in TABLES.items():
        db.execute(f"CREATE TABLE {table} (seq BIGINT, {column_list(struct)})")
    db.execute(f"CREATE TABLE runs ({column_list(RunRow)})")
    db.execute("CREATE TABLE spend (project VARCHAR, bucket_us BIGINT, nusd BIGINT)")


MIGRATIONS = (_create_tables,)


def migrate(db: DuckDBPyConnection) -> None:
    for migration in MIGRATIONS:
        migration(db)
