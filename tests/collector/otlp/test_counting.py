from itertools import permutations

import pytest
from msgspec.structs import replace

from collector.store import Store
from loop_guard.records import ReportedSpan
from tests.support.stored import T0, runs, span

PROXIED = span(
    input_tokens=100, output_tokens=20, cache_read_tokens=60, reply_id="reply", traceparent="t-call"
)


def reported(span_id="r", tokens=(100, 20), **fields):
    usage = {"input_tokens": tokens[0], "output_tokens": tokens[1], "cost_nusd": 7, "source_trace_id": "t"}
    return ReportedSpan("a", "p", T0, span_id, operation="model", counted=True, **usage | fields)


def totals_in_every_order(store, *records):
    """Calls, input tokens, cost and reported cost, with the records in one batch and in several."""
    cases = [(order, apart) for order in permutations(records) for apart in (False, True)]
    for place in range(len(records)):
        for number, (order, apart) in enumerate(cases):
            for record in order[place : place + 1] if apart else order if place == 0 else ():
                own = {
                    "trace_id": f"run{number}",
                    "reply_id": record.reply_id and f"{record.reply_id}{number}",
                }
                for name in {"source_trace_id", "traceparent"} & set(record.__struct_fields__):
                    own[name] = getattr(record, name).replace("t", f"{number:032}", 1)
                store.write([replace(record, **own)])
        store.flush()
    return {(r.model_calls, r.input_tokens, r.cost_nusd, r.reported_nusd) for r in runs(store).values()}


@pytest.mark.parametrize(
    "same_call",
    [
        reported("call", (1, 1)),
        reported(tokens=(1, 1), reply_id="reply"),
        reported("s1", (1, 1)),
        reported(),
        reported(tokens=(40, 20)),
        reported(tokens=(0, 0), duration_ms=50),
    ],
    ids=["traceparent", "reply id", "our span id", "tokens", "tokens without the cache", "time alone"],
)
def test_the_proxys_account_wins_whichever_comes_first(store, same_call):
    assert totals_in_every_order(store, PROXIED, same_call) == {(1, 100, 10, 0)}


@pytest.mark.parametrize("other", [reported(tokens=(100, 21)), reported(reply_id="another")])
def test_a_call_that_went_past_the_proxy_is_added(store, other):
    assert totals_in_every_order(store, PROXIED, other) == {(2, 200, 17, 7)}


@pytest.mark.parametrize(
    "layers",
    [
        (reported("outer", reply_id="x"), reported("inner", parent_span_id="outer", reply_id="x")),
        (reported("outer"), reported("inner", (0, 0), parent_span_id="outer")),
        (
            reported("one", reply_id="x"),
            reported("two", (0, 0), reply_id="x"),
            reported("three", reply_id="x"),
        ),
    ],
)
def test_layers_of_instrumentation_count_once(store, layers):
    assert totals_in_every_order(store, *layers) == {(1, 100, 7, 7)}


def test_two_reported_calls_of_equal_size_are_two(store):
    assert totals_in_every_order(store, reported("one"), reported("two")) == {(2, 200, 14, 14)}


def test_a_report_is_taken_back_from_another_run_after_a_restart(tmp_path):
    with Store(tmp_path) as store:
        store.write([reported(reply_id="reply")])
    with Store(tmp_path) as store:
        store.write([replace(PROXIED, trace_id="b")])
        assert {name: (row.steps, row.cost_nusd) for name, row in runs(store).items()} == {
            "a": (0, None),
            "b": (1, 10),
        }
        assert store.spend_since(0) == [("p", T0, 10)]


def test_the_search_for_doubles_does_not_hold_a_days_reports_in_memory(store):
    store.write([reported(reply_id="reply")])
    store.flush()
    with store.cursor() as db:
        db.execute("""
            INSERT INTO reported_spans SELECT reported_spans.* REPLACE (
                -range AS seq, md5(range::TEXT) AS trace_id, md5(range::TEXT) AS source_trace_id,
                md5(range::TEXT) AS reply_id
            ) FROM reported_spans, range(300000);
            CHECKPOINT store; SET memory_limit = '48MB'; SET max_temp_directory_size = '0B'
        """)
    store.write([PROXIED])
    assert runs(store)["a"].model_calls == 1
