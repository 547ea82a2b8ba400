"""`loop-guard export` and `loop-guard sql`. Both work in this process, and never in the server's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from proxy.cli.options import DataDirOption, data_path, fail

if TYPE_CHECKING:
    from collector.export import Format, Snapshot

TABLE_ROWS = 1000
CELL_CHARS = 100
_UNIT_US = {"m": 60 * 10**6, "h": 3600 * 10**6, "d": 86_400 * 10**6}
_BY_SUFFIX: "dict[str, Format]" = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}


def instant_us(text: str) -> int:
    from datetime import UTC, datetime

    from collector.clock import now_us

    if text[:-1].isdecimal() and text[-1] in _UNIT_US:
        return max(0, now_us() - int(text[:-1]) * _UNIT_US[text[-1]])
    try:
        at = datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter(
            "give a time such as 2026-03-09, 2026-03-09T14:00+01:00, 12h or 7d"
        ) from None
    return round((at if at.tzinfo else at.replace(tzinfo=UTC)).timestamp() * 1e6)


SinceOption = Annotated[
    int | None,
    typer.Option(
        parser=instant_us, metavar="TIME", help="Runs active since a date, a time (UTC), 12h or 7d."
    ),
]
UntilOption = Annotated[
    int | None, typer.Option(parser=instant_us, metavar="TIME", help="Runs that began before this.")
]
FormatOption = Annotated[
    Literal["jsonl", "csv", "parquet"] | None, typer.Option(help="Default: by the ending of --output.")
]
OutputOption = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: standard output.")
]


def export(
    view: Annotated[Literal["runs", "spans", "findings", "events"], typer.Argument()] = "runs",
    output: OutputOption = None,
    format: FormatOption = None,
    project: Annotated[str, typer.Option(metavar="P", help="Only this project.")] = "",
    since: SinceOption = None,
    until: UntilOption = None,
    run: Annotated[str, typer.Option(metavar="ID", help="A trace id, its start, or `last`.")] = "",
    records: Annotated[
        bool, typer.Option(help="For runs as JSON Lines: every step and message, as `import` needs them.")
    ] = True,
    data_dir: DataDirOption = None,
) -> None:
    """Write runs, spans, findings or events as JSON Lines, CSV or Parquet."""
    from collector.queries.verdict import counted
    from collector.whole_runs import Choice

    choice = Choice(project=project, since_us=since, until_us=until, run=run)
    format = _format(format, output) or "jsonl"
    with _delivered(output) as draft, reading_store(data_dir) as snapshot:
        if run and not snapshot.has_run(run):
            fail("There are no runs yet." if run == "last" else f"No run has the id {run}.")
        if view == "runs" and format == "jsonl" and records:
            count = snapshot.write_whole_runs(choice, draft)
        else:
            count = snapshot.write_view(view, choice, format, draft)
    if output or not count:
        typer.echo(f"Wrote {counted(count, view[:-1])} to {output or 'standard output'}.", err=True)


def sql(
    query: Annotated[
        str, typer.Argument(help="DuckDB's SQL, on the views runs, spans, findings and events.")
    ],
    output: OutputOption = None,
    format: FormatOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Query the stored runs. It prints a table unless a format is given, and cannot change the store."""
    if format := _format(format, output):
        with _delivered(output) as draft, reading_store(data_dir) as snapshot:
            snapshot.write_query(query, format, draft)
        return
    with reading_store(data_dir) as snapshot:
        names, rows = snapshot.preview(query, TABLE_ROWS + 1)
    typer.echo("\n".join(table([tuple(names), *rows[:TABLE_ROWS]])))
    if len(rows) > TABLE_ROWS:
        typer.echo(f"These are the first {TABLE_ROWS:,} rows. `--format csv` gives them all.", err=True)


def table(rows: list[tuple[str | None, ...]]) -> list[str]:
    from proxy.cli.run_text import columns

    def cell(text: str | None) -> str:
        text = "NULL" if text is None else text
        return text if len(text) <= CELL_CHARS else text[: CELL_CHARS - 1] + "…"

    return columns([list(map(cell, row)) for row in rows], "<" * len(rows[0]))


@contextmanager
def reading_store(data_dir: Path | None) -> Iterator["Snapshot"]:
    """A copy when a server has the store, and otherwise the store itself, read-only."""
    from contextlib import ExitStack
    from tempfile import TemporaryDirectory

    from collector.database import FILE_NAME, lock_folder
    from collector.errors import StoreError
    from collector.export import QueryError, opened
    from proxy.cli.remote import Remote, server_or_store
    from proxy.cli.store import snapshot
    from proxy.logs import printable

    folder = data_path(data_dir)
    if not (path := folder / FILE_NAME).exists():
        fail(f"There is no store in {folder}.")
    try:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="loop-guard-")))
            source = stack.enter_context(server_or_store(folder))
            if isinstance(source, Remote):
                snapshot(folder, path := scratch / FILE_NAME)
            else:
                source.close()  # opening it took in what was left in the journal
                stack.callback(lock_folder(folder).release)
            yield stack.enter_context(opened(path, scratch))
    except (StoreError, QueryError) as error:
        fail("\n".join(map(printable, str(error).split("\n"))))


def _format(given: "Format | None", output: Path | None) -> "Format | None":
    import sys

    if output:
        named = given or _BY_SUFFIX.get(Path(output.name.lower().removesuffix(".gz")).suffix)
        return named or fail(f"Give --format, or end the name {output.name} in .jsonl, .csv or .parquet.")
    if given == "parquet" and sys.stdout.isatty():
        fail("Parquet is not text. Give --output FILE.")
    return given


@contextmanager
def _delivered(output: Path | None) -> Iterator[Path]:
    """A place to write. A file appears whole or not at all, and is private, as the store is."""
    import shutil
    from contextlib import nullcontext
    from tempfile import gettempdir

    from collector.copies import staged

    is_file = output is not None and (output.is_file() or not output.exists())
    target = output.resolve() if output and is_file else Path(gettempdir(), "loop-guard")
    try:
        with staged(target) as draft:
            yield draft
            if output and output.suffix.lower() == ".gz":
                draft = _gzipped(draft)
            if is_file:
                draft.chmod(0o600)
                draft.replace(target)
            else:
                sink = output.open("wb") if output else nullcontext(typer.get_binary_stream("stdout"))
                with draft.open("rb") as source, sink as stream:
                    shutil.copyfileobj(source, stream)
    except BrokenPipeError:
        raise  # `| head`, on which the command ends quietly
    except OSError as error:
        fail(f"Cannot write {output or 'the output'}: {error.strerror}.")


def _gzipped(plain: Path) -> Path:
    import gzip
    import shutil

    packed = plain.with_suffix(".gz")
    with plain.open("rb") as source, packed.open("wb") as file, gzip.GzipFile("", "wb", 6, file) as sink:
        shutil.copyfileobj(source, sink)
    return packed
