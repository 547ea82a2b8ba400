"""Project keys as they are stored. They belong to no run, so no export, import or pruning touches them."""

from duckdb import DuckDBPyConnection
from msgspec import Struct, structs

from collector.tables import column_names


class ProjectKey(Struct, frozen=True):
    id: str
    """The key's first characters, which are no secret."""
    digest: str
    """SHA-256 of the key, in hex."""
    project: str
    name: str
    created_us: int
    revoked_us: int = 0


def load(db: DuckDBPyConnection) -> list[ProjectKey]:
    rows = db.execute(f"SELECT {column_names(ProjectKey)} FROM project_keys ORDER BY created_us").fetchall()
    return [ProjectKey(*row) for row in rows]


def save(db: DuckDBPyConnection, key: ProjectKey) -> None:
    db.execute("DELETE FROM project_keys WHERE digest = ?", [key.digest])
    db.execute("INSERT INTO project_keys VALUES (?, ?, ?, ?, ?, ?)", structs.astuple(key))
