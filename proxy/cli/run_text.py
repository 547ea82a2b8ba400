"""A run's JSON as lines for a terminal. Whatever a model, a tool or a client wrote stays on its line."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from dashboard.wording import arguments_line, compact, duration, relative, usd
from proxy.logs import printable

Json = dict[str, Any]
EXCERPT_CHARS = 70


def row(label: str, text: str) -> str:
    return printable(f"  {label:<9}{text}")


def table(runs: Sequence[Json]) -> list[str]:
    rows = [("RUN", "STARTED", "PROJECT", "STATE", "STEPS", "TOKENS", "COST", "FINDINGS", "TITLE")]
    rows += [
        (
            run["trace_id"][:12],
            relative(datetime.fromisoformat(run["started_at"])),
            _short(run["project"], 24),
            run["state"],
            f"{run['steps']:,}",
            compact(run["input_tokens"] + run["output_tokens"]),
            _cost(run),
            str(run["finding_count"] or ""),
            _short(run["title"], 50) or "(no title)",
        )
        for run in runs
    ]
    return columns(rows, "<<<<>>>><")


def columns(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    line = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [printable(line.format(*cells)).rstrip() for cells in rows]


def ending(run: Json) -> str:
    """For a command that has exited, which the server cannot know."""
    unfinished = run["state"] in ("running", "waiting")
    return "The command ended in the middle of its work." if unfinished else printable(run["verdict"])


def totals(run: Json) -> list[str]:
    cached = f" ({run['cache_read_tokens']:,} from cache)" if run["cache_read_tokens"] else ""
    unpriced = f" (calls with no price: {run['unpriced_calls']:,})" if run["unpriced_calls"] else ""
    return [
        row("Steps", f"{run['steps']:,} (tool calls: {run['tool_calls']:,})"),
        row("Tokens", f"{run['input_tokens']:,} in{cached}, {run['output_tokens']:,} out"),
        row("Cost", _cost(run) + unpriced),
    ]


def findings(run: Json) -> list[str]:
    lines = []
    for finding in run["findings"]:
        cost = f" ({usd(finding['cost_usd'])})" if finding["cost_usd"] else ""
        lines.append(row("Finding", f"Step {finding['step']:,}: {finding['message']}{cost}"))
        lines += [row("", finding["fix"])] if finding["fix"] else []
    return lines or [row("Findings", "none")]


def details(run: Json) -> Iterator[str]:
    yield printable(run["title"] or "(no title)")
    yield printable(run["verdict"])
    yield row("Run", run["trace_id"])
    yield row("Project", run["project"])
    yield row("Started", f"{datetime.fromisoformat(run['started_at']).astimezone():%Y-%m-%d %H:%M:%S %Z}")
    yield from totals(run)
    if pruned := run["pruned_spans"]:
        yield row("Pruned", f"Spans that are in the totals and no longer listed: {pruned:,}")
    yield from findings(run)
    yield ""
    names = {
        a["agent"]: f"[{_short(a['name'], 24) or a['kind']}] " for a in run["agents"] if a["kind"] != "main"
    }
    for span in run["spans"]:
        step = f"{span['step']:,}" if span["kind"] == "model" and span.get("step") else ""
        yield printable(f"{step:>6}  {names.get(span.get('agent'), '')}{_span(span)}").rstrip()


def _span(span: Json) -> str:
    name = _short(span["name"], EXCERPT_CHARS)
    if "source_trace_id" in span:
        counted = f"{span['input_tokens']:,} in, {span['output_tokens']:,} out  {usd(span['cost_usd'])}  "
        failed = "  failed" * span["failed"]
        return (
            f"[reported] {name}  {counted * (span['kind'] == 'model')}{duration(span['duration_ms'])}{failed}"
        )
    if span["kind"] == "guard":
        return f"{span['action']} ({name}): {span['message']}"
    if span["kind"] == "tool":
        marks = [span["withheld"] or "no result"] * span["pending"] + ["failed"] * span["failed"]
        marks += [f"as in step {span['repeats_step']:,}"] if span["repeats_step"] else []
        arguments = _short(arguments_line(span["arguments_excerpt"]), EXCERPT_CHARS)
        return f"  {name}({arguments})  {', '.join(marks)}"
    used = f"{span['input_tokens']:,} in, {span['output_tokens']:,} out"
    trouble = "" if span["outcome"] == "ok" else f"{span['outcome']} {_short(span['error'], EXCERPT_CHARS)}"
    return f"{name}  {used}  {usd(span['cost_usd'])}  {duration(span['duration_ms'])}  {trouble}"


def _cost(run: Json) -> str:
    if run["cost_usd"] is None:
        return "unknown" if run["unpriced_calls"] else usd(0)
    return (">" if run["unpriced_calls"] else "~" if run["estimated_calls"] else "") + usd(run["cost_usd"])


def _short(text: str, chars: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= chars else text[: chars - 3] + "..."
