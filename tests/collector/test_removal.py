import pytest

from collector.copies import compact
from collector.store import Store
from loop_guard import records as r
from tests.support.stored import T0, content, query, runs, span, texts

KEY = content("shared").key


def test_a_deleted_run_is_gone_but_its_spend_and_audits_are_not(store):
    head = ("a", "p", T0)
    kinds = (r.RunOpened, r.AgentStarted, r.ToolSpan, r.Edit, r.Event, r.Finding, r.Audit)
    store.write([content("only a"), span(links=(1,)), *(kind(*head) for kind in kinds), span("b")])
    assert store.delete_run("a")
    assert not store.delete_run("a")
    assert (store.load_run("a"), store.find_runs([1]), texts(store)) == ([], [], [])
    for table in ("openings", "agents", "tool_spans", "edits", "events", "findings"):
        assert query(store, f"FROM {table}") == []
    assert query(store, "SELECT trace_id FROM audits") == [("a",)]
    assert store.load_run("b") == [span("b")]
    assert store.spend_since(0) == [("p", T0, 20)]


@pytest.mark.parametrize(
    "user",
    [
        *(span("b", **{name: KEY}) for name in ("system_key", "tools_key", "reply_key", "reasoning_key")),
        *(r.ToolSpan("b", "p", T0, **{name: KEY}) for name in ("call_key", "result_key")),
        span("b", prompt_added=bytes(32) + KEY),
    ],
)
def test_shared_content_goes_with_its_last_user(store, user):
    store.write([content("shared"), content("own"), span(prompt_added=KEY + content("own").key), user])
    store.delete_run("a")
    assert texts(store) == ["shared"]
    store.delete_run("b")
    assert texts(store) == []


def test_a_deleted_run_and_its_content_can_be_written_again(store):
    for _ in range(2):
        store.delete_run("a")
        store.write([content("again"), span()])
    assert (runs(store)["a"].steps, texts(store)) == (1, ["again"])


def test_no_file_holds_deleted_text_after_compact(tmp_path):
    def holders():
        return [path for path in tmp_path.rglob("*.*") if b"zq-private" in path.read_bytes()]

    with Store(tmp_path) as store:
        store.write([content("zq-private"), span()])
        store.delete_run("a")
        assert list(tmp_path.glob("journal/*")) == []
        assert holders()
    compact(tmp_path)
    assert holders() == []
