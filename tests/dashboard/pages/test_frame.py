import re
from types import SimpleNamespace

import pytest

from collector.clock import now_us
from collector.store import Health
from dashboard.control import Approval, Halt
from dashboard.pages import frame
from loop_guard import records
from loop_guard.calls import ToolCall
from loop_guard.config.file import ConfigError
from tests.support.scenes import Scene, stuck_run

PAGES = "/ /runs /runs/last /runs/last?view=time /tools /approvals /audit /policies /policies?project=[total]"
PARTS = "/runs/last/steps/2 /runs/last/steps/2/body /runs/last/steps/2/prompt"
MARKUP = '"><img src=x onerror=alert(1)>'


def test_every_page_shows_a_bad_edit_and_failing_recording(client, store, policy_file, monkeypatch):
    stuck_run(store)
    policy_file.path.write_text("[projects.p]\nmax_step = 1\n")
    with pytest.raises(ConfigError):
        policy_file.load()
    failing = Health(backlog_bytes=0, records_lost=3, last_error="No space left", failing=True, size_bytes=0)
    monkeypatch.setattr(store, "health", lambda: failing)
    for path in PAGES.split():
        page = client.get(path).text
        assert "line 2" in page and "No space left" in page and "3 records lost" in page, path


def test_untrusted_text_stays_text_on_every_page(client, store, control):
    scene = Scene(store, MARKUP, MARKUP, client=MARKUP)
    scene.agent(1, MARKUP, kind="sub", name=MARKUP)
    for step in range(4):
        texts = {"text": MARKUP, "model": MARKUP, "error": MARKUP, "finish_reason": MARKUP}
        scene.step(MARKUP, {MARKUP: MARKUP}, f"{MARKUP}{step}", repeats=min(step, 1), agent=1, **texts)
    scene.add(
        records.Finding, rule=MARKUP, step=2, subject=MARKUP, message=MARKUP, fix=MARKUP, excerpt=MARKUP
    )
    scene.add(records.Audit, action=MARKUP, via=MARKUP, detail=MARKUP)
    scene.event("stop", MARKUP, f"`{MARKUP}` {MARKUP}", steps=(1, 2))
    times = {"since_us": now_us(), "deadline_us": now_us()}
    calls = [ToolCall(MARKUP, MARKUP)]
    control.held = [
        Approval(
            id=MARKUP, trace_id=scene.trace_id, project=MARKUP, step=4, calls=calls, reason=MARKUP, **times
        )
    ]
    control.stops = [Halt(project=MARKUP, since_us=now_us())]
    money = {"limit_nusd": 0, "spent_nusd": 0, "held_nusd": 0}
    control.meters = [
        SimpleNamespace(project=MARKUP, key="daily_budget_usd", starts_us=0, resets_us=1, **money)
    ]
    for path in f"{PAGES} {PARTS} /?by=model".split():
        for query in ("", f"{'&' if '?' in path else '?'}project={MARKUP}&q={MARKUP}&{MARKUP}=1"):
            page = client.get(path + query)
            assert page.status_code == 200, path
            assert "&lt;img" in page.text and "<img src=x" not in page.text, path
            assert not re.search(r" style=|<style|<script(?! src=\"/static/)", page.text), path


@pytest.mark.parametrize(
    "odd", [{"cost_nusd": None}, {"cost_nusd": 0, "input_tokens": 0}, {"duration_ms": float("nan")}]
)
def test_pages_open_on_runs_with_unknown_figures_and_no_content(client, store, odd):
    scene = Scene(store, capture=False)
    for path in PAGES.split():
        assert client.get(path).status_code == 200, path
    scene.step("read", **odd)
    scene.finish(**odd)
    for path in f"{PAGES} {PARTS} /api/runs/last /api/overview".split():
        assert client.get(path).status_code == 200, path
    assert "Not kept" in client.get("/runs/last/steps/1/body").text


def test_a_page_that_is_current_is_not_drawn_again(client, store, monkeypatch):
    monkeypatch.setattr(frame, "now_us", lambda: 0)
    empty = client.get("/").text
    assert "export OPENAI_BASE_URL=http://127.0.0.1:4100/openai/v1" in empty
    seen = {"x-page-version": re.search(r'data-version="(\w+)"', empty)[1]}
    assert client.get("/", headers=seen).status_code == 204
    Scene(store).finish()
    assert "Spend over time" in client.get("/", headers=seen).text
