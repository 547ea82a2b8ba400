import pytest

from collector.queries.reading import NotFound
from collector.queries.run import run_detail, run_head
from loop_guard.records import Finding
from tests.support.scenes import Scene, stuck_run


def test_spans_come_in_order_of_time_each_under_its_kind(store):
    scene = Scene(store)
    scene.step("read")
    scene.no_step(kind="unmetered", path="/v1/images/generations")
    scene.call("write")
    scene.event("stop", "human")
    run = run_detail(store, scene.trace_id)
    assert [(span.kind, span.name) for span in run.spans] == [
        ("model", "model-a"),
        ("tool", "read"),
        ("unmetered", "/v1/images/generations"),
        ("model", "model-a"),
        ("tool", "write"),
        ("guard", "human"),
    ]
    assert [span.pending for span in run.spans if span.kind == "tool"] == [False, True]
    assert run.spans[0].tool_calls == ["read"]
    assert (run.spans[0].cost_usd, run.spans[2].cost_usd, run.cost_usd) == (0.0045, None, 0.009)


def test_pages_of_spans_join_up(store):
    trace_id = stuck_run(store).trace_id
    spans, offset = [], 0
    while offset is not None:
        page = run_detail(store, trace_id, offset, 4)
        spans, offset = spans + page.spans, page.next_offset
    assert spans == run_detail(store, trace_id).spans
    assert len(spans) == 19


def test_findings_with_one_rule_and_subject_are_folded(store):
    scene = Scene(store)
    for step, subject in ((2, "a"), (5, "a"), (7, "b")):
        scene.add(
            Finding, rule="slow_tool", step=step, subject=subject, message=f"at {step}", cost_nusd=10**9
        )
    found = [(f.step, f.message, f.count, f.cost_usd) for f in run_head(store, scene.trace_id).findings]
    assert found == [(2, "at 2", 2, 2.0), (7, "at 7", 1, 1.0)]


def test_steps_of_a_turn_count_from_a_message_or_a_resume(store):
    scene = Scene(store)
    scene.finish()
    scene.say("Go on")
    scene.step("read")
    scene.step("read")
    assert run_head(store, scene.trace_id).turn_steps == 2
    scene.event("resume", "human", granted_nusd=2 * 10**9, granted_steps=5)
    scene.step("read")
    run = run_head(store, scene.trace_id)
    assert (run.turn_steps, run.granted_usd, run.granted_steps) == (1, 2.0, 5)


def test_an_unknown_run_is_named(store):
    with pytest.raises(NotFound, match="abc"):
        run_detail(store, "abc")
