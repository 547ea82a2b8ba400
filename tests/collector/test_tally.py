import pytest
from msgspec.structs import replace

from collector.summary import RunRow
from collector.tally import MAX_NAMES, Tally
from loop_guard import records as r
from tests.support.stored import T0, span

HEAD = ("a", "p", T0)


def fold(*records):
    """Settles and reloads after each record, as batches and restarts do."""
    row = RunRow("a", "p", T0, T0, 1, 1)
    for seq, record in enumerate(records, 1):
        tally = Tally(row)
        tally.add(seq, record)
        row = tally.settle()
    return row


def call(span_id="s1", at_us=T0, agent=0):
    return r.CallStarted("a", "p", at_us, span_id, agent)


def event(kind, rule="max_steps", **fields):
    return r.Event("a", "p", T0 + 5, kind, rule, **fields)


ASKS = span(continues=True)
MAIN = r.AgentStarted(*HEAD)
SIDE = r.AgentStarted(*HEAD, 1, "side")
SUB = r.AgentStarted(*HEAD, 1, "sub", parent_agent=0, parent_span_id="task")
RESULT = r.ToolSpan(*HEAD, "task", step=1)

STATES = {
    "a call in flight": ("running", [call()]),
    "a last answer": ("finished", [call(), span()]),
    "a tool was asked for": ("running", [ASKS]),
    "the tool was answered": ("finished", [ASKS, RESULT, span(step=2)]),
    "a result written after the next step": ("running", [ASKS, span(step=2, continues=True), RESULT]),
    "a parent waits for its sub-agent": ("running", [ASKS, SUB, span(step=2, agent=1)]),
    "a sub-agent ended on a tool call": (
        "finished",
        [ASKS, SUB, span(step=2, agent=1, continues=True), RESULT, span(step=3)],
    ),
    "a handoff": ("finished", [ASKS, replace(SUB, kind="handoff"), span(step=2, agent=1)]),
    "a failed call": ("error", [ASKS, span(step=0, outcome="error")]),
    "a retry in flight": ("running", [span(step=0, outcome="error"), call()]),
    "a retry that worked": ("finished", [span(step=0, outcome="error"), span()]),
    "a stop": ("stopped", [ASKS, event("stop")]),
    "a call from before the stop ends": ("stopped", [call(), event("stop"), span()]),
    "a call starts after the stop": ("running", [event("stop"), call(at_us=T0 + 6)]),
    "a resume": ("running", [ASKS, event("stop"), event("resume")]),
    "a stop that was only observed": ("finished", [span(), event("would_stop")]),
    "an open wait": (
        "waiting",
        [ASKS, event("wait", ref="1"), event("wait", ref="2"), event("deny", ref="1")],
    ),
    "an approval": ("running", [ASKS, event("wait", ref="1"), event("approve", ref="1")]),
    "a side call in flight": ("finished", [span(), SIDE, call("x", agent=1)]),
    "a side call fails": ("finished", [span(), SIDE, span(step=0, agent=1, outcome="error")]),
    "a side call is refused": ("finished", [MAIN, span(), SIDE, event("stop", agent=1)]),
    "a run of only side calls is refused": ("stopped", [SIDE, event("stop", agent=1)]),
    "and later gets through": ("finished", [SIDE, event("stop", agent=1), span(agent=1, at_us=T0 + 6)]),
    "a side call after a stop": ("stopped", [MAIN, event("stop"), SIDE, span(agent=1, at_us=T0 + 6)]),
    "a person's stop where agent 0 is a side": ("stopped", [replace(SIDE, agent=0), event("stop", "human")]),
    "an unmetered call fails": ("running", [ASKS, span(step=0, kind="unmetered", outcome="error")]),
    "an unmetered call after a stop": ("stopped", [event("stop"), span(kind="unmetered", at_us=T0 + 6)]),
}


@pytest.mark.parametrize("case", STATES)
def test_state(case):
    state, records = STATES[case]
    row = fold(*records)
    assert row.state == state
    assert (row.stop_reason is not None) == (state == "stopped")


def test_totals():
    row = fold(
        r.RunOpened(*HEAD, "Title"),
        span(model="m", input_tokens=5, input_nusd=4, calls=(r.AskedCall("t", "read"),), at_us=T0 - 9),
        span(step=2, model="n", input_tokens=6, cost_nusd=None, usage_estimated=True, duration_ms=2),
        span(step=0, model="m", outcome="aborted"),
        r.ToolSpan(*HEAD, name="bash", failed=True),
    )
    assert (row.title, row.first_us, row.last_us, row.last_seq) == ("Title", T0 - 9, T0 + 2000, 5)
    assert (row.steps, row.model_calls, row.failed_calls, row.failed_tool_calls) == (2, 3, 1, 1)
    assert (row.input_tokens, row.cost_nusd, row.input_nusd) == (11, 20, 4)
    assert (row.unpriced_calls, row.estimated_calls) == (1, 1)
    assert (row.models, row.tools) == (("m", "n"), ("read", "bash"))


def test_an_unknown_cost_is_null_and_a_free_call_is_zero():
    assert fold(span(cost_nusd=None)).cost_nusd is None
    assert fold(span(cost_nusd=None), span(cost_nusd=0)).cost_nusd == 0


def test_findings_that_share_rule_and_subject_count_once():
    row = fold(*(r.Finding(*HEAD, rule, subject=subject) for rule, subject in ("ax", "ax", "ay", "bx")))
    assert (row.findings, row.finding_rules) == (3, ("a", "b"))


def test_made_up_tool_names_do_not_grow_the_row_without_end():
    assert len(fold(*(r.ToolSpan(*HEAD, name=f"t{n}") for n in range(MAX_NAMES + 5))).tools) == MAX_NAMES


@pytest.mark.parametrize(("continues", "last_us"), [(False, T0), (True, T0 + 9)])
def test_a_persons_stop_and_resume_lengthen_only_a_run_that_then_goes_on(continues, last_us):
    stop, resume = r.Event("a", "p", T0 + 5, "stop", "human"), r.Event("a", "p", T0 + 9, "resume", "human")
    assert fold(span(continues=continues), stop).last_us == T0
    assert fold(span(continues=continues), stop, resume).last_us == last_us
