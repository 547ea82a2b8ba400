"""`loop-guard backtest`"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from proxy.cli.export import SinceOption, UntilOption, reading_store, table
from proxy.cli.options import ConfigOption, DataDirOption, JsonOption, data_path, fail

if TYPE_CHECKING:
    from loop_guard.backtest import Report, Stop
    from loop_guard.config.schema import Config

STOPS_SHOWN = 20


def backtest(
    project: Annotated[
        str, typer.Option(metavar="P", help="Whose runs to replay, or `total` for all.")
    ] = "default",
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A change to try. Can be given more than once."),
    ] = None,
    config: ConfigOption = None,
    since: SinceOption = None,
    until: UntilOption = None,
    as_json: JsonOption = False,
    data_dir: DataDirOption = None,
) -> None:
    """Replay stored runs under a policy: which would have stopped, and what that saves. Changes nothing."""
    import msgspec

    from collector.backtests import try_policy
    from collector.whole_runs import Choice
    from loop_guard.config.file import TOTAL, ConfigError
    from loop_guard.config.schema import project_name
    from loop_guard.prices import PRICE_FILE, PriceBook
    from proxy.cli.policy import loaded
    from proxy.logs import printable

    file, project = loaded(config, must_exist=config is not None), project_name(project)
    of_all = file.table(project) == TOTAL
    try:
        tried = file.preview(TOTAL if of_all else project, dict(map(_key_and_value, changes or ())))
    except ConfigError as error:
        fail(error)
    choice = Choice(project="" if of_all else project, since_us=since, until_us=until)
    prices = PriceBook(tried.prices, data_path(data_dir) / PRICE_FILE)
    with reading_store(data_dir) as snapshot:
        report = try_policy(snapshot, choice, tried, prices)
        if not report.runs_tried:
            _, known = snapshot.preview("SELECT DISTINCT project FROM runs ORDER BY project", STOPS_SHOWN)
            names = ", ".join(str(name) for (name,) in known) or "none"
            problem = f'"{project}" has no such runs to replay. Pruned runs and those from OTLP do not count.'
            fail(printable(f"{problem} Projects in the store: {names}."))
    if as_json:
        typer.echo(msgspec.json.format(msgspec.json.encode(_as_json(project, report))).decode())
    else:
        summary = _summary("all projects" if of_all else f'"{project}"', report)
        lines = [*summary, *_not_tried(tried, project, report), *_stops(report.stops)]
        typer.echo("\n".join(map(printable, lines)))


def _key_and_value(change: str) -> tuple[str, str]:
    key, equals, value = change.partition("=")
    return (key, value) if equals and key.strip() else fail(f"--set takes KEY=VALUE, and got {change!r}.")


def _saved_nusd(stops: "list[Stop]") -> int:
    return sum(stop.saved_nusd or 0 for stop in stops)


def _as_json(project: str, report: "Report") -> dict[str, Any]:
    from msgspec.structs import asdict

    from loop_guard.money import to_usd

    def in_dollars(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            name.replace("_nusd", "_usd"): to_usd(value) if name.endswith("_nusd") and value else value
            for name, value in fields.items()
        }

    totals = {"project": project, "saved_nusd": _saved_nusd(report.stops)} | asdict(report)
    return in_dollars(totals | {"stops": [in_dollars(asdict(stop)) for stop in report.stops]})


def _summary(whose: str, report: "Report") -> Iterator[str]:
    from collector.queries.verdict import counted
    from dashboard.wording import compact
    from loop_guard.money import dollars

    about, stops = "about " if report.estimated_calls else "", report.stops
    runs = counted(report.runs_tried, "run")
    yield f"Replayed {runs} of {whose}, which cost {about}{dollars(report.cost_nusd)}."
    if report.unpriced_calls:
        yield f"That leaves out {counted(report.unpriced_calls, 'call')} with no price."
    if stops:
        tokens, good = sum(stop.saved_tokens for stop in stops), sum(stop.finished_well for stop in stops)
        saved = f"{about}{dollars(_saved_nusd(stops))} and {compact(tokens)} tokens"
        yield f"This policy would have stopped {len(stops):,} of them, and saved {saved}."
        if report.finished_well:
            yield f"It would have stopped {good:,} of the {report.finished_well:,} that had finished well."
    else:
        yield "This policy would have stopped none of them."
    if report.other_stops:
        yield f"[total] would also have stopped {counted(report.other_stops, 'run')} of other projects."
    if report.cut_results:
        saved = f"{dollars(report.cut_nusd)} and {compact(report.cut_tokens)} tokens"
        yield f"Cutting {counted(report.cut_results, 'tool result')} would have saved about {saved}."
    if report.nudges:
        yield f"It would have sent {counted(report.nudges, 'nudge')}. The stops assume that none was heeded."
    if report.approvals:
        yield f"It would have asked for {counted(report.approvals, 'approval')}."


def _not_tried(config: "Config", project: str, report: "Report") -> Iterator[str]:
    from collector.queries.verdict import counted
    from loop_guard.backtest import NEED_TIMES
    from loop_guard.budgets.ledger import PERIODS
    from loop_guard.config.schema import Policy, Total

    def given(limits: Policy | Total, keys: tuple[str, ...]) -> list[str]:
        return [key for key in keys if getattr(limits, key) != getattr(Policy(), key)]

    policy = config.policy(project)
    if keys := given(policy, ("max_output_tokens", "max_response_bytes")):
        yield f"Not tried: {', '.join(keys)}."
    keys = given(policy, NEED_TIMES) + [f"{key} in [total]" for key in given(config.total, PERIODS)]
    if keys and report.untimed_runs:
        transcripts = counted(report.untimed_runs, "transcript")
        yield f"Not tried on {transcripts}, for lack of times: {', '.join(keys)}."
    if report.unread_replies:
        steps = counted(report.unread_replies, "step")
        yield f"Not tried on {steps} whose content was not kept: tool rules that read a call's text."


def _cause(stop: "Stop") -> str:
    return stop.rule + " in [total]" * stop.by_total + " (model has no price)" * stop.unpriced


def _stops(stops: "list[Stop]") -> Iterator[str]:
    from loop_guard.money import dollars

    if not stops:
        return
    rules: list[tuple[str | None, ...]] = [("RULE", "STOPS", "FINISHED WELL", "SAVED")]
    for rule in dict.fromkeys(map(_cause, stops)):
        own = [stop for stop in stops if _cause(stop) == rule]
        good = sum(stop.finished_well for stop in own)
        rules.append((rule, f"{len(own):,}", f"{good:,}", dollars(_saved_nusd(own))))
    runs: list[tuple[str | None, ...]] = [("RUN", "AT STEP", "RULE", "SAVED", "FINISHED WELL", "TITLE")]
    for stop in stops[:STOPS_SHOWN]:
        saved = "no price" if stop.saved_nusd is None else dollars(stop.saved_nusd)
        step, well = f"{stop.step:,} of {stop.steps:,}", "yes" if stop.finished_well else "no"
        runs.append((stop.trace_id[:12], step, _cause(stop), saved, well, stop.title[:50] or "(no title)"))
    yield from ["", *table(rules), "", *table(runs)]
    if len(stops) > STOPS_SHOWN:
        yield f"These {STOPS_SHOWN} save the most. `--json` lists all {len(stops):,}, each with its reason."
