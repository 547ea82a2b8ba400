import json

from tests.support.agent import Agent
from tests.support.replies import Turn

WILD = "[bold]\x1b]0;x\x07\x9b2J\u202e\nend"


async def test_both_read_the_same_with_and_without_a_server(proxy):
    proxy.provider.play(Turn(calls=[(f"tool{WILD}", {"query": WILD})]), Turn("Done."))
    await Agent(proxy, task=f"First {WILD}", project="shop").loop()
    await (last := Agent(proxy, task="Second")).loop()
    first = (await proxy.runs())[1]["trace_id"]
    from_the_api = await proxy.run(last.trace_id)

    async def read():
        commands = ("runs --project shop", "runs --json", f"show {first[:8]}", "show last --json", "show zzz")
        return [await proxy.command(*command.split()) for command in commands]

    table, listed, shown, detail, missing = served = await read()
    await proxy.stop()
    assert await read() == served

    assert [line.split()[0] for line in table[1].splitlines()] == ["RUN", first[:12]]
    assert [run["trace_id"] for run in json.loads(listed[1])["runs"]] == [last.trace_id, first]
    assert json.loads(detail[1]) == from_the_api
    assert "Finished after 2 steps" in shown[1] and "  tool[bold]" in shown[1]
    for _, output, _ in (table, listed, shown):
        assert "[bold]" in output and output.replace("\n", "").isprintable() and "\nend" not in output
    assert missing == (1, "", "loop-guard: No run has the id zzz.\n")


async def test_a_long_run_is_shown_whole(proxy):
    proxy.provider.play(Turn(calls=[("look", {"at": number}) for number in range(1100)]))
    await Agent(proxy).step()
    _, output, _ = await proxy.command("show", "last", "--json")
    assert len(json.loads(output)["spans"]) == 1101
