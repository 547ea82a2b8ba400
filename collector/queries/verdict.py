"""What became of a run, in a sentence or two. A tool's or a setting's name stands in backticks."""

from typing import TYPE_CHECKING

from loop_guard.money import dollars, to_nusd

if TYPE_CHECKING:
    from collector.queries.run import Run
    from collector.queries.spans import GuardEvent


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def verdict(run: "Run") -> str:
    latest = {event.action: event for event in run.events}
    work = counted(run.steps, "step")
    if run.cost_usd is not None:
        work += f" and {'about ' if run.estimated_calls else ''}{dollars(to_nusd(run.cost_usd))}"
        if run.unpriced_calls:
            work += f" (not counting {counted(run.unpriced_calls, 'unpriced call')})"
    match run.state:
        case "stopped" if "stop" in latest:
            return f"Stopped {_where(latest['stop'])}. {_cause(latest['stop'])}".strip()
        case "waiting" if "wait" in latest:
            return f"Waiting for approval {_where(latest['wait'])}. {_cause(latest['wait'])}".strip()
        case "error":
            opening = f"Failed after {work}. {run.last_error[:300] or 'The last call got no whole reply.'}"
        case "abandoned":
            opening = f"Abandoned after {work}. The agent was expected to call again and has not."
        case "running":
            opening = f"Running, with {work} so far."
        case _:
            opening = f"{run.state.capitalize()} after {work}."
    if missed := next((event for event in run.events if event.action == "would_stop"), None):
        return f"{opening} It would have been stopped {_where(missed)}. {_cause(missed)}".strip()
    return opening


def _where(event: "GuardEvent") -> str:
    return f"at step {event.step:,}" if event.step else "before its first step"


def _cause(event: "GuardEvent") -> str:
    if not (event.cost_usd and event.steps) or "$" in event.message:
        return event.message
    first, last, count = min(event.steps), max(event.steps), len(event.steps)
    if count == 1:
        subject = f"Step {first:,}"
    elif last - first + 1 == count:
        subject = f"Steps {first:,} to {last:,}"
    else:
        subject = f"The {count:,} steps at fault"
    return f"{event.message} {subject} cost {dollars(to_nusd(event.cost_usd))}."
