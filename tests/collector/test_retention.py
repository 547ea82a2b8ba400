import pytest

from loop_guard import records as r
from loop_guard.config.schema import Retention
from tests.support.agent import Agent
from tests.support.stored import T0, content, query, runs, span, texts

DAY_US = 86_400 * 1_000_000


def write_run(store, run, days_ago, text=""):
    """Three steps and two tool calls."""
    head = (run, "p", T0 - int(days_ago * DAY_US))
    own, shared = content(text or run, run), content("shared", run)
    store.write([r.RunOpened(*head, "private"), r.AgentStarted(*head), own, shared])
    keys = {"prompt_added": own.key, "system_key": shared.key}
    for step in (1, 2, 3):
        store.write([span(run, step, head[2], input_tokens=100, links=(step,), error="private", **keys)])
    store.write([r.ToolSpan(*head, arguments_excerpt="private")] * 2)
    store.write([r.Edit(*head, 7), r.Event(*head, "stop", "human", excerpt="private")])
    store.write([r.Finding(*head, "rule", excerpt="private")])


@pytest.fixture(autouse=True)
def three_runs(store, monkeypatch):
    monkeypatch.setattr("collector.retention.BATCH_SPANS", 2)
    for run, days_ago in (("old", 10), ("older", 20), ("new", 1)):
        write_run(store, run, days_ago)
    spend = store.spend_since(0)
    yield
    assert set(spend) <= set(store.spend_since(0))


def levels(store):
    return {run: row.pruned for run, row in runs(store).items() if row.pruned}


def test_nothing_goes_unless_a_limit_is_passed(store):
    assert store.prune(Retention(), T0) == set()
    roomy = Retention(content_days=21, max_content_mb=1, span_days=1e300, max_spans=15, run_days=21)
    assert store.prune(roomy, T0) == set()


def test_old_content_goes_with_the_excerpts_and_what_is_shared_stays(store):
    assert store.prune(Retention(content_days=5), T0) == {"old", "older"}
    assert texts(store) == ["new", "shared"]
    assert "private" not in repr([store.load_run("old"), runs(store)["old"]])
    assert "private" in repr(store.load_run("new"))
    assert query(store, "SELECT count(*) FROM model_spans") == [(9,)]
    store.prune(Retention(content_days=0.5), T0)
    assert texts(store) == []


def test_a_run_with_pruned_spans_can_go_on_where_it_was(store):
    before = runs(store)["old"]
    store.prune(Retention(span_days=5), T0)
    after, records = runs(store)["old"], store.load_run("old")
    spans = [record for record in records if isinstance(record, r.ModelSpan)]
    assert (after.steps, after.cost_nusd, after.state) == (before.steps, before.cost_nusd, "stopped")
    assert after.pruned_spans == 4
    assert [(s.step, s.cost_nusd, s.input_tokens) for s in spans] == [(3, 10, 100), (0, 20, 200)]
    assert {r.RunOpened, r.AgentStarted, r.Edit, r.Event} <= set(map(type, records))
    assert "old" in store.find_runs([3])

    store.write([span("old", 4, T0)])
    assert store.prune(Retention(span_days=5), T0) == set()
    store.prune(Retention(span_days=5), T0 + 6 * DAY_US)
    spans = [record for record in store.load_run("old") if isinstance(record, r.ModelSpan)]
    assert [(s.step, s.cost_nusd) for s in spans] == [(4, 10), (0, 30)]


def test_the_span_limit_takes_the_oldest_runs_and_no_more(store):
    store.prune(Retention(max_spans=14), T0)
    assert levels(store) == {"older": "spans"}
    store.prune(Retention(max_spans=5), T0)
    assert levels(store) == {"older": "spans", "old": "spans"}


def test_the_content_limit_takes_the_oldest_runs_and_no_more(store):
    write_run(store, "big", 15, "x" * 600_000)
    write_run(store, "bigger", 2, "y" * 700_000)
    store.prune(Retention(max_content_mb=1), T0)
    assert levels(store) == {"older": "content", "big": "content"}


def test_old_runs_go_whole(store):
    store.prune(Retention(content_days=5, run_days=15), T0)
    assert sorted(runs(store)) == ["new", "old"]
    assert texts(store) == ["new", "shared"]


def test_a_live_run_is_never_pruned(store):
    write_run(store, "live", 0.01)
    store.write([r.CallStarted("old", "p", T0 - DAY_US, "slow")])
    store.prune(Retention(max_spans=1), T0)
    assert levels(store) == {"older": "spans", "new": "spans"}


def test_a_long_prune_makes_checkpoints_and_an_open_reader_holds_none_of_it_up(store, monkeypatch):
    monkeypatch.setattr("collector.store.PRUNES_PER_CHECKPOINT", 1)
    with store.cursor() as db:
        db.execute("BEGIN; SELECT count(*) FROM contents").fetchall()
        assert store.prune(Retention(span_days=15), T0) == {"older"}
    assert store.prune(Retention(span_days=5), T0) == {"old"}
    assert not any(log.stat().st_size for log in store.data_dir.glob("*.wal"))


def test_pruning_does_not_hold_the_keys_of_all_other_runs_in_memory(store):
    """A small limit, with nowhere to spill, stands for a store of millions of spans."""
    with store.cursor() as db:
        db.execute("""
            INSERT INTO model_spans
            SELECT model_spans.* REPLACE (unhex(md5(range::TEXT) || md5((-range)::TEXT)) AS prompt_added)
            FROM model_spans, range(300000) WHERE trace_id = 'new' AND step = 1;
            CHECKPOINT store; SET memory_limit = '32MB'; SET max_temp_directory_size = '0B'
        """)
    assert store.prune(Retention(content_days=5), T0) == {"old", "older"}
    assert texts(store) == ["new", "shared"]


def test_content_that_comes_with_no_span_is_pruned_again(store):
    store.prune(Retention(content_days=5), T0)
    store.write([content("of a refused call", "old")])
    assert store.prune(Retention(content_days=5), T0) == {"old"}
    assert texts(store) == ["new", "shared"]


@pytest.mark.parametrize("refused_first", [False, True])
async def test_a_run_that_returns_has_its_history_stored_again(proxy, refused_first):
    agent = Agent(proxy, task="The first task.")
    await agent.step()
    proxy.server.store.prune(Retention(content_days=1), 2**62)
    await proxy.restart()
    agent.say("More.")
    if refused_first:
        proxy.set_policy("[defaults]\nmax_steps = 1")
        assert (await agent.step()).status == 403
        proxy.set_policy("")
        await proxy.restart()
    await agent.step()
    assert b"The first task." in (await proxy.api(f"/api/runs/{agent.trace_id}/handoff")).body
