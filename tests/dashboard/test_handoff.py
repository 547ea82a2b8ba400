from markdown_it import MarkdownIt

from collector.queries.handoff import handoff
from dashboard.handoff import as_markdown
from tests.support.scenes import Scene

BREAKOUT = "```\n![x](http://other.test/x.png) <img src=x> `\n# Heading"


def test_what_an_agent_wrote_stays_text(store):
    scene = Scene(store, BREAKOUT, project="`<img src=x>")
    scene.step(BREAKOUT, {"a": BREAKOUT}, BREAKOUT, failed=True, text=BREAKOUT)
    scene.event("stop", "no_progress", BREAKOUT)
    html = MarkdownIt().render(as_markdown(handoff(store, scene.trace_id)))
    assert "<img" not in html and html.count("<h1>") == 1
    for heading in ("Goal", "Why it stopped", "Last error", "Calls", "History"):
        assert f"<h2>{heading}</h2>" in html
