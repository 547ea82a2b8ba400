"""A page stays small, and says what it left out."""

from tests.support.agent import Agent
from tests.support.scenes import Scene


async def test_an_inline_image_of_10_mb_is_named_and_not_shown(proxy):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 10_000_000}}
    agent = Agent(proxy, task=[{"type": "text", "text": "What is this?"}, image])
    await agent.step()
    await proxy.run(agent.trace_id)
    for part in ("", "/steps/1/body", "/steps/1/prompt"):
        page = await proxy.api(f"/runs/{agent.trace_id}{part}")
        assert page.status == 200 and len(page.body) < 100_000
    assert b"Image of 10.0 MB, left out" in page.body


def test_a_run_of_10_000_spans_comes_a_page_at_a_time(client, store):
    scene = Scene(store)
    for number in range(5000):
        scene.step("read", {"page": number}, f"Page {number}.")
    page, run = client.get(f"/runs/{scene.trace_id}").text, client.get(f"/api/runs/{scene.trace_id}").json()
    assert len(page) < 600_000 and "of 5,000" in page
    assert (len(run["spans"]), run["next_offset"]) == (1000, 1000)
