"""A store that is opened only to be read: people's own SQL, and files for other programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import duckdb
from duckdb import DuckDBPyConnection, DuckDBPyRelation

from collector import portable
from collector.contents import load_bodies
from collector.errors import StoreError, first_line
from collector.views import VIEWS
from collector.whole_runs import Batch, Choice, batches, chosen
from loop_guard.records import KEY_BYTES, Content, ModelSpan, Record, ToolSpan

Format = Literal["jsonl", "csv", "parquet"]

PART_CHARS = 32 << 20

_FORMULA = r"^([\s\pZ]*[=+\-@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|[\t\r\n])"
"""How a cell begins that a spreadsheet would run."""
_QUERIES = ("SELECT", "EXPLAIN", "CREATE", "MULTI")
"""MULTI is a PIVOT. INSTALL would contact a host that is not in the configuration."""
_ORDER = {
    "runs": "started_at",
    "spans": "started_at, trace_id, step, kind",
    "findings": "found_at, step",
    "events": "happened_at, step",
}
_OPTIONS = {
    "jsonl": "FORMAT json",
    "csv": "FORMAT csv, HEADER",
    "parquet": "FORMAT parquet, COMPRESSION zstd",
}


class QueryError(Exception):
    """DuckDB's own words, which can take several lines."""


@contextmanager
def opened(path: Path, scratch: Path) -> Iterator["Snapshot"]:
    """No other process may have `path` open for writing."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "memory_limit": "512MB",
        "threads": 2,
        "temp_directory": str(scratch / "spill"),
    }
    try:
        with duckdb.connect(config=settings) as db:
            db.execute(f"SET TimeZone = 'UTC'; ATTACH {_literal(path)} AS store (READ_ONLY)")
            for name, query in VIEWS.items():
                db.execute(f"CREATE VIEW {name} AS {query}")
            yield Snapshot(db)
    except duckdb.Error as error:
        raise StoreError(f"Cannot read the store: {first_line(error)}") from error


class Snapshot:
    def __init__(self, db: DuckDBPyConnection) -> None:
        self._db = db

    def cursor(self) -> DuckDBPyConnection:
        """On the store's own tables, as `Store.cursor` is."""
        return self._db.cursor().execute("USE store")

    def preview(self, sql: str, most_rows: int) -> tuple[list[str], list[tuple[str | None, ...]]]:
        """Column names, and the first rows as text."""
        with _as_query_error():
            result = self._result_of(sql)
            texts = ", ".join(_as_text(f"#{place}", str(kind)) for place, kind in enumerate(result.types, 1))
            return result.columns, result.project(texts).limit(most_rows).fetchall()

    def write_query(self, sql: str, format: Format, target: Path) -> int:
        """Returns the number of rows."""
        with _as_query_error():
            self._db.register("loop_guard_result", _for_file(self._result_of(sql), format))
            copy = f"COPY loop_guard_result TO {_literal(target)} ({_OPTIONS[format]})"
            return int(self._db.execute(copy).fetchall()[0][0])

    def has_run(self, run: str) -> bool:
        """`run` is as in `Choice`."""
        return bool(chosen(self._db, Choice(run=run)))

    def write_view(self, view: str, choice: Choice, format: Format, target: Path) -> int:
        first_seqs = [first_seq for first_seq, _ in chosen(self._db, choice)]
        self._db.execute(
            """CREATE TEMP TABLE chosen AS SELECT trace_id FROM store.runs
            WHERE first_seq IN (SELECT unnest(?::BIGINT[]))""",
            [first_seqs],
        )
        # A person's stop of a whole project is an event of no run.
        where = "true" if choice == Choice() else "trace_id IN (FROM chosen)"
        return self.write_query(f"FROM {view} WHERE {where} ORDER BY {_ORDER[view]}", format, target)

    def write_whole_runs(self, choice: Choice, target: Path) -> int:
        """JSON Lines: each row of `runs`, with the `records` from which `import` makes the run again."""
        runs = chosen(self._db, choice)
        _for_file(self._db.view("runs"), "jsonl").create_view("summaries")
        summaries = "SELECT trace_id, to_json(summaries) FROM summaries WHERE trace_id IN (SELECT unnest(?))"
        with target.open("wb") as file, self.cursor() as db:
            for batch in batches(db, runs):
                lines = dict(self._db.execute(summaries, [[row.trace_id for row, _ in batch]]).fetchall())
                for part in _small_parts(batch):
                    for trace_id, records in with_content(db, part):
                        summary = lines[trace_id].removesuffix("}").encode()
                        file.writelines([summary, b',"records":', portable.to_json(records), b"}\n"])
        return len(runs)

    def _result_of(self, sql: str) -> DuckDBPyRelation:
        if any(statement.type.name not in _QUERIES for statement in self._db.extract_statements(sql)):
            raise QueryError("Only queries are run: the store is read-only, and no extension is installed.")
        result: DuckDBPyRelation | None = self._db.sql(sql)
        if result is None:
            raise QueryError("The statement gave no table. End it with a SELECT.")
        return result


def _for_file(result: DuckDBPyRelation, format: Format) -> DuckDBPyRelation:
    columns = []
    for place, (name, kind) in enumerate(zip(result.columns, result.types, strict=True), 1):
        value = f"#{place}"
        if format != "parquet" and kind.id.startswith("timestamp"):
            value = f"strftime({value}, '%Y-%m-%dT%H:%M:%S.%fZ')"
        elif format == "csv" and kind.id in ("list", "struct", "map", "array"):
            value = f"to_json({value})"
        elif format == "csv" and kind.id in ("varchar", "enum", "blob"):
            value = rf"regexp_replace({value}::VARCHAR, '{_FORMULA}', '''\1')"
        columns.append(f'{value} AS "{name.replace(chr(34), chr(34) * 2)}"')
    return result.project(", ".join(columns))


def _small_parts(batch: Batch) -> Iterator[Batch]:
    """A few runs can hold much content. Their spans tell roughly how much."""
    part: Batch = []
    chars = 0
    for row, records in batch:
        part.append((row, records))
        chars += sum(span.result_chars for span in records if isinstance(span, ToolSpan))
        chars += 4 * max((span.input_tokens for span in records if isinstance(span, ModelSpan)), default=0)
        if chars >= PART_CHARS:
            yield part
            part, chars = [], 0
    yield part


def with_content(db: DuckDBPyConnection, batch: Batch) -> Iterator[tuple[str, list[Record]]]:
    keys = [dict.fromkeys(key for record in records for key in _keys_in(record)) for _, records in batch]
    bodies = load_bodies(db, (key for of_run in keys for key in of_run if key))
    for (row, records), used in zip(batch, keys, strict=True):
        # What retention took from this run may live on for another.
        kept = [] if row.pruned else [key for key in used if key in bodies]
        contents = [Content(row.trace_id, row.project, row.first_us, key, bodies[key]) for key in kept]
        yield row.trace_id, [*records, *contents]


def _keys_in(record: Record) -> list[bytes]:
    keys = [getattr(record, name) for name in record.__struct_fields__ if name.endswith("_key")]
    added = record.prompt_added if isinstance(record, ModelSpan) else b""
    return [added[start : start + KEY_BYTES] for start in range(0, len(added), KEY_BYTES)] + keys


def _literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


@contextmanager
def _as_query_error() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise QueryError(str(error).strip()) from None


def _as_text(column: str, kind: str) -> str:
    """Nine places keep a nano-dollar, and leave out the noise of a sum."""
    if kind != "DOUBLE":
        return f"{column}::VARCHAR"
    without_exponent = f"rtrim(rtrim(printf('%.9f', {column}), '0'), '.')"
    return f"if(abs({column}) < 1, {without_exponent}, round({column}, 9)::VARCHAR)"
