import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from collector.queries.reading import NotFound
from collector.queries.runs import RunFilter, change_mark, find_run, list_runs
from loop_guard.records import Finding
from tests.support.scenes import Scene, stuck_run


def titles(store, **wanted):
    return [run.title for run in list_runs(store, RunFilter(**wanted)).runs]


def test_filters_search_and_order(store):
    Scene(store, "Old errand", ago_s=3 * 86400).step("wait")
    stuck = stuck_run(store, task="Fix 100% of it", project="coding", ago_s=900)
    stuck.add(Finding, rule="slow_tool")
    Scene(store, "Say hello", ago_s=300).finish(fresh=900_000)
    Scene(store, "Still going", ago_s=60).step("Look_Up")
    hour_ago = datetime.now(UTC) - timedelta(hours=1)

    assert titles(store) == ["Still going", "Say hello", "Fix 100% of it", "Old errand"]
    assert titles(store, sort="cost")[:2] == ["Say hello", "Fix 100% of it"]
    assert titles(store, sort="steps", order="asc")[-1] == "Fix 100% of it"
    assert titles(store, state="abandoned") == titles(store, until=hour_ago) == ["Old errand"]
    assert titles(store, state="live") == titles(store, q="look_u") == ["Still going"]
    assert titles(store, range="24h") == titles(store, since=hour_ago) == titles(store)[:3]
    for wanted in (
        {"project": "CODING"},
        {"state": "stopped"},
        {"q": "%"},
        {"q": stuck.trace_id[:10].upper()},
        {"tool": "edit"},
        {"finding": "slow_tool"},
    ):
        assert titles(store, **wanted) == ["Fix 100% of it"]
    assert titles(store, q="' OR 1=1 --") == []


def test_pages_cover_every_run_once(store):
    for number in range(5):
        Scene(store, str(number)).finish()
    pages = [list_runs(store, RunFilter(sort="cost", limit=2, offset=offset)) for offset in (0, 2, 4, 9)]
    assert sorted(run.title for page in pages for run in page.runs) == list("01234")
    assert [(page.total, page.next_offset) for page in pages] == [(5, 2), (5, 4), (5, None), (5, None)]


def test_a_run_is_found_by_the_start_of_its_id_or_as_the_last(store):
    with pytest.raises(NotFound, match="no runs yet"):
        find_run(store, "last")
    newer, older = Scene(store, ago_s=1), Scene(store, ago_s=9)
    assert find_run(store, "last") == newer.trace_id
    assert find_run(store, older.trace_id[:12]) == older.trace_id
    with pytest.raises(NotFound, match="More than one"):
        find_run(store, "")


def test_the_change_mark_of_a_run_ignores_other_runs(store):
    ours, other = Scene(store), Scene(store)
    before = change_mark(store, ours.trace_id), change_mark(store)
    other.finish()
    assert change_mark(store, ours.trace_id) == before[0]
    assert change_mark(store) != before[1]
    ours.finish()
    assert change_mark(store, ours.trace_id) != before[0]


def test_the_command_line_can_read_runs_without_the_web_framework():
    code = "import sys, collector.queries.handoff, dashboard.handoff; sys.exit('fastapi' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
