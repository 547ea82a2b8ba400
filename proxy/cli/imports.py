"""`loop-guard import`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import ConfigOption, DataDirOption, data_path, fail

if TYPE_CHECKING:
    from loop_guard.config.schema import Config
    from proxy.importing.importer import Sink, Summary

_MODELS_NAMED = 5


def import_runs(
    file: Annotated[Path, typer.Argument(help="JSON or JSON Lines, gzipped if its name ends in .gz.")],
    project: Annotated[
        str, typer.Option(metavar="P", help="Default: `imported`, or an exported run's own project.")
    ] = "",
    model: Annotated[str, typer.Option(metavar="NAME", help="For transcripts that name no model.")] = "",
    config: ConfigOption = None,
    data_dir: DataDirOption = None,
) -> None:
    """Read transcripts, or an export, into the store. Exits with 1 if a line was bad."""
    from rich.console import Console
    from rich.progress import Progress

    from loop_guard.prices import PRICE_FILE, PriceBook
    from proxy.cli.policy import loaded
    from proxy.importing.importer import Importer
    from proxy.importing.rows import read_rows
    from proxy.logs import printable

    policy, folder = loaded(config, must_exist=config is not None).config, data_path(data_dir)
    importer = Importer(policy, PriceBook(policy.prices, folder / PRICE_FILE), project, model)
    console = Console(stderr=True)
    bar = Progress(console=console, transient=True, disable=not console.is_terminal)

    def complain(problem: str) -> None:
        console.out(printable(f"{file.name}: {problem}"), highlight=False)

    try:
        source = file.open("rb")
    except OSError as error:
        fail(f"Cannot read {file}: {error.strerror}.")
    with source, _sink(folder, policy) as sink, bar:
        watched = bar.wrap_file(source, file.stat().st_size, description="Importing")
        summary = importer.take(read_rows(watched, file.name), sink, complain)
    if not (summary.runs or summary.known_runs or summary.bad_rows):
        fail(f"{file} holds no runs.")
    typer.echo("\n".join(map(printable, _told(summary))))
    raise typer.Exit(1 if summary.bad_rows else 0)


@contextmanager
def _sink(data_dir: Path, config: "Config") -> Iterator["Sink"]:
    from functools import partial

    from msgspec import msgpack

    from collector.imports import add_runs
    from collector.repair import repaired
    from proxy.cli.remote import Remote, server_or_store

    def send(server: Remote, runs: object) -> list[bool]:
        try:
            body = msgpack.encode(runs)
        except (OverflowError, UnicodeEncodeError):
            body = msgpack.encode(repaired(runs))
        return list(server.request("POST", "/api/imports", content=body).json())

    with server_or_store(data_dir) as owner:
        yield partial(send, owner) if isinstance(owner, Remote) else partial(add_runs, owner, config)


def _told(summary: "Summary") -> Iterator[str]:
    from collector.queries.verdict import counted
    from loop_guard.money import dollars

    if summary.runs:
        work = f"{counted(summary.runs, 'run')} with {counted(summary.steps, 'step')}"
        about = "about " if summary.estimated_calls else ""
        they = "It" if summary.runs == 1 else "They"
        cost = "" if summary.cost_nusd is None else f" {they} cost {about}{dollars(summary.cost_nusd)}."
        yield f"Imported {work} into {', '.join(sorted(summary.projects))}.{cost}"
    else:
        yield "Imported nothing."
    if summary.estimated_calls:
        yield f"Tokens and cost are estimates for {counted(summary.estimated_calls, 'call')}, and marked so."
    if unpriced := summary.unpriced_models:
        names = [name[:60] or "none named" for name, _ in unpriced.most_common(_MODELS_NAMED)]
        more = f" and {len(unpriced) - len(names)} more" if len(unpriced) > len(names) else ""
        yield f"No price is known for {counted(unpriced.total(), 'call')}. Models: {', '.join(names)}{more}."
        remedies = ["with --model NAME"] * ("" in unpriced) + ["with the model under [prices]"] * any(
            unpriced
        )
        yield f"To price transcripts, import them again {' or '.join(remedies)}."
    if summary.known_runs:
        yield f"Already in the store: {counted(summary.known_runs, 'run')}."
    if summary.bad_rows:
        yield f"Left out, for the reasons above: {counted(summary.bad_rows, 'row')}."
