import webbrowser

from tests.support.agent import Agent
from tests.support.people import command


async def test_the_browser_gets_a_signed_in_link_and_the_terminal_does_when_there_is_none(proxy, monkeypatch):
    trace_id, opened = (await Agent(proxy).step()).trace_id, []
    monkeypatch.setattr(webbrowser, "open", lambda link: opened.append(link) or True)
    assert proxy.token not in str(await command(proxy, "open", "last"))
    assert opened == [f"{proxy.addresses.dashboard_url}/runs/{trace_id}?token={proxy.token}"]

    monkeypatch.setattr(webbrowser, "open", lambda link: False)
    assert f"/?token={proxy.token}" in str(await command(proxy, "open"))
    assert "No run has the id" in str(await command(proxy, "open", "nothing"))
