"""One row for each run, so that a list of runs reads no spans."""

from typing import Literal

from msgspec import Struct

from loop_guard.records import Pruned

RunState = Literal["running", "waiting", "finished", "stopped", "error"]

ABANDONED_AFTER_US = 30 * 60 * 1_000_000
"""A reader shows a `running` run as `abandoned` when `last_us` is further back than this."""


class RunRow(Struct, gc=False):
    trace_id: str
    project: str
    first_us: int
    last_us: int
    """The end of its latest span, or the time of its latest record."""
    first_seq: int
    last_seq: int
    """`seq BETWEEN first_seq AND last_seq` lets a query on one run skip most of a table."""
    title: str = ""
    grouped_by: str = "history"
    client: str = ""
    session: str = ""
    succeeded: bool | None = None
    state: RunState = "running"
    stop_reason: str | None = None
    steps: int = 0
    agents: int = 0
    model_calls: int = 0
    failed_calls: int = 0
    unpriced_calls: int = 0
    estimated_calls: int = 0
    unmetered_calls: int = 0
    calls_in_flight: int = 0
    tool_calls: int = 0
    failed_tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_nusd: int | None = None
    """None until a call has a known cost."""
    input_nusd: int = 0
    cache_read_nusd: int = 0
    cache_write_nusd: int = 0
    output_nusd: int = 0
    saved_tokens: int = 0
    saved_nusd: int = 0
    findings: int = 0
    """Those that share rule and subject count once."""
    finding_rules: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    pruned_spans: int = 0
    """Spans that retention has removed. The totals above still count them."""
    pruned: Literal["", "content", "spans"] = ""
    """How far retention has gone since the run last got a call or content. `spans` takes in its content."""
    reported_spans: int = 0
    """Those that came by OTLP. A run that has nothing else is `grouped_by` `otlp`."""
    reported_calls: int = 0
    """This and the next four: the part of the totals that the proxy did not see, and no limit counts."""
    reported_steps: int = 0
    reported_input_tokens: int = 0
    reported_output_tokens: int = 0
    reported_nusd: int = 0
    pending: bytes = b""
    """The writer's own notes, from which it goes on with this row."""


TOTALS = (
    *("steps", "model_calls", "failed_calls", "unpriced_calls", "estimated_calls", "unmetered_calls"),
    *("tool_calls", "failed_tool_calls", "saved_tokens", "saved_nusd"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens"),
    *("cost_nusd", "input_nusd", "cache_read_nusd", "cache_write_nusd", "output_nusd"),
    *("reported_spans", "reported_calls", "reported_steps", "reported_nusd"),
    *("reported_input_tokens", "reported_output_tokens"),
)
"""The fields of `RunRow` that are sums over its spans."""


def pruned_record(row: RunRow) -> Pruned:
    totals = {name: total for name in TOTALS if (total := getattr(row, name)) is not None}
    head = row.trace_id, row.project, row.first_us, (row.last_us - row.first_us) / 1000
    return Pruned(*head, row.client, row.state, row.stop_reason, row.models, row.tools, totals)
