"""A person in Chromium, an agent at the real proxy, and a scripted model behind it."""

import asyncio
from itertools import count

from playwright.async_api import expect

from tests.support.agent import Agent
from tests.support.replies import Turn

MARKUP = "<img src=/from-a-tool.png> ![x](/from-a-tool.png)"


def reads_on(provider, **usage):
    numbers = count(1)
    provider.script = lambda seen: Turn(calls=[("read", {"page": next(numbers)})], **usage)


def page_text(_name, arguments):
    return f"Page {arguments['page']} of the book. {MARKUP}"


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).locator("visible=true").last.click()


async def test_sign_in_and_see_the_first_call_arrive(page, proxy):
    await page.goto("/")
    await expect(page.get_by_text("loop-guard open")).to_be_visible()
    await page.get_by_label("Token").fill(proxy.token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("heading", name="Connect an agent")).to_be_visible()
    assert proxy.token not in page.url
    assert await page.evaluate("document.cookie") == ""

    await Agent(proxy, task="Greet me").step()
    await page.get_by_role("link", name="Greet me").click()
    await expect(page.locator(".sentence")).to_contain_text("Finished after 1 step")

    await expect(page.locator(".notice:visible")).to_have_count(0)
    await page.locator(".sentence").select_text()
    await expect(page.locator(".notice:visible")).to_have_text("Updates wait while text is selected.")


async def test_a_live_run_keeps_the_readers_place_even_when_steps_fold(page, proxy, provider):
    reads_on(provider)
    agent = Agent(proxy)
    await agent.loop(page_text, most=30)
    await page.goto(f"/runs/{agent.trace_id}?token={proxy.token}")
    step = page.locator("#step-30")
    await step.locator("summary").first.focus()
    await page.keyboard.press("Enter")
    await expect(step).to_contain_text("No result has come back")

    provider.play(Turn(calls=[("read", {"page": 30})]))
    await agent.step()
    await expect(step).to_contain_text(f"Page 30 of the book. {MARKUP}")
    await step.get_by_text("Full prompt").click()
    await expect(step).to_contain_text("Page 1 of the book.")
    place = (await step.bounding_box())["y"]
    agent.answer(page_text)
    await agent.step()
    await expect(page.locator("#step-32")).to_be_attached()
    assert abs((await step.bounding_box())["y"] - place) < 2

    agent.answer(page_text)
    assert (await agent.loop(page_text)).status == 403
    await expect(page.locator(".sentence")).to_contain_text("Stopped at step")
    await expect(page.locator("#cycle-30 #step-30").get_by_text("Page 1 of the book.")).to_be_visible()
    assert abs((await step.bounding_box())["y"] - place) < 2
    assert await page.locator("main img").count() == 0

    await page.goto(f"/runs/{agent.trace_id}/steps/31")
    await expect(page.locator("#step-31").get_by_text("Same arguments and result")).to_be_in_viewport()


async def test_filters_are_in_the_url_and_outlast_live_updates(page, proxy):
    await Agent(proxy, task="Refund the order", project="support").step()
    await Agent(proxy, task="Fix the build", project="coding").step()
    await page.goto(f"/runs?token={proxy.token}")
    titles = page.locator("tbody .grow")
    await expect(titles).to_have_text(["Fix the build", "Refund the order"])
    await page.get_by_label("Search").press_sequentially("refund")
    await expect(titles).to_have_text(["Refund the order"])

    await Agent(proxy, task="Refund the build", project="coding").step()
    await expect(titles).to_have_text(["Refund the build", "Refund the order"])
    await expect(page.get_by_label("Search")).to_be_focused()
    await page.get_by_label("Project", exact=True).select_option("coding")
    await expect(titles).to_have_text(["Refund the build"])
    await page.reload()
    await expect(titles).to_have_text(["Refund the build"])


async def test_a_new_budget_stops_an_agent_and_a_grant_lets_it_go_on(page, proxy, provider):
    reads_on(provider, input_tokens=2000)
    await page.goto(f"/policies?token={proxy.token}")
    await page.get_by_label("Name of a new project").fill("Books")
    await press(page, "Add")
    await page.get_by_label("Per run").fill("a little")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Per run")).to_have_attribute("aria-invalid", "true")
    await page.get_by_label("Per run").fill("0.05")
    await press(page, "Review change")
    await expect(page.locator("#review")).to_contain_text("projects.books.run_budget_usd: none -> 0.05")
    await press(page, "Save")
    await expect(page.get_by_text("The policy is in force")).to_be_visible()

    agent = Agent(proxy, project="books")
    assert "run_budget_usd" in (await agent.loop(page_text)).error
    await page.goto(f"/runs/{agent.trace_id}")
    await press(page, "Hand over")
    async with page.expect_download() as download:
        await page.get_by_role("link", name="Download Markdown").click()
    assert "## Why it stopped" in (await (await download.value).path()).read_text()
    await page.keyboard.press("Escape")
    await press(page, "Resume")
    await expect(page.get_by_label("More steps")).to_have_count(0)
    await page.get_by_label("More money").fill("1")
    await press(page, "Resume run")
    await expect(page.locator(".meters")).to_contain_text("of $1.05")
    assert (await agent.step()).status == 200

    await page.get_by_role("link", name="Audit log").click()
    await expect(page.locator("tbody tr")).to_contain_text(["Resume", "run_budget_usd"])


async def test_stop_everything_and_resume(page, proxy):
    await page.goto(f"/?token={proxy.token}")
    await press(page, "Stop everything")
    await press(page, "Stop everything")
    await expect(page.get_by_text("Everything is stopped")).to_be_visible()
    assert (await Agent(proxy).step()).status == 403
    await press(page, "Resume everything")
    await expect(page.get_by_text("Everything is stopped")).to_be_hidden()
    assert (await Agent(proxy, task="Another task.").step()).status == 200


async def test_delete_a_run(page, proxy):
    await page.goto(f"/runs/{(await Agent(proxy).step()).trace_id}?token={proxy.token}")
    await press(page, "Delete")
    await press(page, "Delete run")
    await expect(page.get_by_text("No runs yet")).to_be_visible()


async def test_approve_a_held_call(page, proxy, provider):
    proxy.set_policy('[defaults.tools.refund]\naction = "approve"')
    provider.play(Turn(calls=[("look_up", {"order": 4417})]), Turn(calls=[("refund", {"amount": "$59.90"})]))
    await page.goto(f"/runs?token={proxy.token}")
    agent = Agent(proxy, task="Refund my order")
    await agent.step()
    agent.answer("Two items, delivered")
    held = asyncio.create_task(agent.step())

    await page.get_by_role("link", name="Review").click()
    await expect(page.locator(".held-call")).to_contain_text("$59.90")
    await expect(page.locator(".lines")).to_contain_text("look_up")
    assert not held.done()
    await press(page, "Approve")
    assert (await held).status == 200
    assert agent.calls[0][1:] == ("refund", {"amount": "$59.90"})
    await expect(page.get_by_text("Nothing waits for approval")).to_be_visible()


async def test_on_a_small_phone_nothing_is_cut_off_or_covered(page, proxy):
    await Agent(proxy).step()
    await page.set_viewport_size({"width": 320, "height": 500})
    await page.goto(f"/runs?token={proxy.token}")
    await page.locator("tbody a").click()
    await expect(page.get_by_role("link", name="Audit log")).to_be_in_viewport(ratio=1)
    assert await page.locator("#costs").evaluate("card => card.scrollWidth <= card.clientWidth")

    await page.goto("/policies")
    await page.get_by_label("Per run").focus()
    for _ in range(15):
        await page.keyboard.press("Tab")
        field, bar = [await page.locator(part).bounding_box() for part in (":focus", ".sticky")]
        assert field["y"] + field["height"] <= bar["y"]
