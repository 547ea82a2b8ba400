"""Claude Code, Codex and Gemini CLI, each with its own real tools."""

import asyncio
import json

import pytest

from tests.support.replies import Turn
from tests.support.server import KEY, spans, until

TASK = "What do the notes say?"
ERRAND = "Read notes.txt and tell me in one line what it says about the release."
NOTES = "Ship on Monday."
DONE = Turn("They say Monday.")
SUMMARY = Turn(f"<summary>{'The user asked about the notes, which say to ship on Monday. ' * 6}</summary>")
MAIN, SUB, SIDE = ("main", 1), ("sub", 1), ("side", 0)


def call(name, arguments, **usage):
    return Turn(calls=[(name, arguments)], **usage)


class ClaudeCode:
    command = ("claude", "-p", TASK)
    tool, opening = "Read", []
    delegation = (call("Agent", {"description": "Notes", "prompt": ERRAND, "subagent_type": "Explore"}),)
    helper, report = "Explore", DONE

    def set_up(self, bench):
        self.read = call("Read", {"file_path": str(bench.work / "notes.txt")})

    def whose(self, seen):
        if not seen.json.get("tools"):
            return "side"
        return "sub" if "x-claude-code-agent-id" in seen.request.headers else "main"


class Codex:
    command = ("codex", "exec", "--skip-git-repo-check", TASK)
    tool, opening = "exec", []
    read = call("exec", 'text(await tools.exec_command({cmd: "cat notes.txt"}))')
    delegation = (
        call("collaboration/spawn_agent", {"task_name": "reader", "message": ERRAND}),
        call("collaboration/wait_agent", {}),
    )
    helper, report = "reader", DONE
    settings = """
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false
features.apps = false
"""

    def set_up(self, bench):
        bench.write(".codex/config.toml", self.settings)

    @classmethod
    def own_provider(cls, bench):
        return f"""model_provider = "own"{cls.settings}
[model_providers.own]
name = "Own"
base_url = "{bench.provider.url}/own/v1"
env_key = "OPENAI_API_KEY"
"""

    def whose(self, seen):
        return "sub" if "x-codex-parent-thread-id" in seen.request.headers else "main"


class GeminiCli:
    command = ("gemini", "-p", TASK)
    tool, opening = "read_file", [SIDE]
    read = call("read_file", {"file_path": "notes.txt"})
    delegation = (call("invoke_agent", {"agent_name": "generalist", "prompt": ERRAND}),)
    helper, report = "invoke_agent", call("complete_task", {"result": {"response": NOTES}})

    def set_up(self, bench):
        settings = {"privacy": {"usageStatisticsEnabled": False}}
        settings["security"] = {"auth": {"selectedType": "gemini-api-key"}}
        bench.write(".gemini/settings.json", json.dumps(settings))

    def whose(self, seen):
        return "side" if not seen.streamed else "sub" if b'"name":"complete_task"' in seen.body else "main"


@pytest.fixture(params=[ClaudeCode, Codex, GeminiCli])
def client(request, bench):
    (bench.work / "notes.txt").write_text(NOTES)
    client = request.param()
    client.set_up(bench)
    return client


def only(*clients):
    return pytest.mark.parametrize("client", clients, indirect=True)


def play(bench, client, main, sub=()):
    """Each kind of agent gets its turns in order, and then its last one again and again."""
    side = Turn(json.dumps({"complexity_score": 10, "complexity_reasoning": "Easy.", "title": "Notes"}))
    left = {"main": list(main), "sub": list(sub), "side": [side]}

    def script(seen):
        turns = left[client.whose(seen) if seen.api else "side"]
        return turns.pop(0) if len(turns) > 1 else turns[0]

    bench.provider.script = script


def assert_finished(ended):
    assert (ended.code, ended.run["state"], ended.run["title"]) == (0, "finished", TASK)
    assert DONE.text in ended.output
    assert ended.run["unpriced_calls"] == 0


async def test_a_command_is_one_run(bench, client):
    play(bench, client, [client.read, DONE])
    ended = await bench.guarded(*client.command, flags=("--budget", "5"))
    assert_finished(ended)
    assert (ended.agents, ended.tools) == ([("main", "")], [("main", client.tool)])
    assert ended.steps == [*client.opening, MAIN, MAIN]
    assert NOTES.encode() in bench.provider.seen[-1].body


async def test_a_sub_agent_is_under_the_call_that_began_it(bench, client):
    play(bench, client, [*client.delegation, DONE], [client.read, client.report])
    ended = await bench.guarded(*client.command)
    assert_finished(ended)
    assert ended.agents == [("main", ""), ("sub", client.helper)]
    assert ended.started_by("sub") == client.delegation[0].calls[0][0].rpartition("/")[2]
    assert ("sub", client.tool) in ended.tools
    assert set(ended.steps) == {*client.opening, MAIN, SUB}


async def test_one_refusal_ends_it(bench, client):
    play(bench, client, [client.read])
    ended = await bench.guarded(*client.command, flags=("--max-steps", "3"))
    bench.assert_stopped(ended, "max_steps")
    assert ended.run["steps"] == 3


async def test_a_loop_is_stopped_with_no_limit_set(bench, client):
    if isinstance(client, GeminiCli):  # its own check would come first
        settings = json.loads((bench.home / ".gemini/settings.json").read_text())
        bench.write(".gemini/settings.json", json.dumps(settings | {"model": {"disableLoopDetection": True}}))
    play(bench, client, [client.read])
    bench.assert_stopped(await bench.guarded(*client.command), "no_progress")


async def test_no_money_stops_the_first_call(bench, client):
    ended = await bench.guarded(*client.command, flags=("--budget", "0"))
    # Before its first answer, Claude Code takes a 403 for a model it may not use, and tries two older ones.
    refused = {ClaudeCode: 3, Codex: 1, GeminiCli: 2}[type(client)]
    bench.assert_stopped(ended, "run_budget_usd", refused)
    assert not [seen for seen in bench.provider.seen if seen.api]


@only(ClaudeCode, Codex)
async def test_a_compaction_starts_no_turn(bench, client):
    bench.write(".codex/config.toml", Codex.own_provider(bench))  # OpenAI itself would compact on its side
    full = call(*client.read.calls[0], input_tokens=990_000)
    play(bench, client, [client.read, full, SUMMARY, DONE])
    ended = await bench.guarded(*client.command)
    assert_finished(ended)
    assert ended.steps == [MAIN] * 4
    marks = [(span["operation"], span["compacted"]) for span in spans(ended.run, "model")]
    assert marks[2:] == [("compact", False), ("generate", True)]


@only(GeminiCli)
async def test_geminis_own_loop_check_is_a_side_call(bench, client):
    for number in range(33):
        (bench.work / f"{number}.txt").write_text(
            f"Part {number} of the notes: {'abcdefg'[number % 7] * number}"
        )
    play(bench, client, [*(call("read_file", {"file_path": f"{n}.txt"}) for n in range(33)), DONE])
    ended = await bench.guarded(*client.command)
    assert_finished(ended)
    assert (ended.agents, ended.tools) == ([("main", "")], [("main", "read_file")] * 33)
    assert [kind for kind, _ in ended.steps].count("side") == 2
    assert ended.steps.count(MAIN) == 34


@only(ClaudeCode)
@pytest.mark.parametrize("hints", ["1", "0"])
async def test_a_full_screen_session_keeps_its_terminal(bench, client, hints):
    known = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
    known["projects"] = {str(bench.work): {"hasTrustDialogAccepted": True}}
    bench.write(".claude.json", json.dumps(known))
    bench.environment["CLAUDE_CODE_GATEWAY_HINT_HEADERS"] = hints
    play(bench, client, [client.read, Turn("Aardvark"), Turn("Buffalo")])
    with bench.terminal() as type_in:
        session = asyncio.create_task(bench.guarded("claude"))
        for shown, keys in (("effort", TASK), ("Aardvark", "And then?"), ("Buffalo", "/exit")):
            await until(lambda shown=shown: shown.encode() in bench.screen, 30)
            for typed in (keys, "\r"):
                await asyncio.sleep(1)  # keys that come together are taken for pasted text
                type_in(typed)
        ended = await session
    assert (ended.code, ended.run["state"], ended.run["title"]) == (0, "finished", TASK)
    assert [step for step in ended.steps if step[0] != "side"] == [MAIN, MAIN, ("main", 2)]
    assert "side" in dict(ended.steps)
    assert f"?token={bench.proxy.token}".encode() in bench.screen


@only(ClaudeCode, Codex)
async def test_a_plain_base_url_is_enough(bench, client):
    play(bench, client, [*client.delegation, DONE], [client.read, client.report])
    bench.environment["ANTHROPIC_BASE_URL"] = bench.proxy.url(upstream="anthropic")
    bench.write(
        ".codex/config.toml",
        f'openai_base_url = "{bench.proxy.url("/v1", upstream="openai")}"{Codex.settings}',
    )
    ended = await bench.plain(*client.command)
    assert_finished(ended)
    assert [kind for kind, _ in ended.agents] == ["main", "sub"]


@only(Codex)
async def test_codex_keeps_its_provider_and_its_other_options(bench, client):
    settings = client.own_provider(bench)
    bench.write(".codex/config.toml", settings)
    play(bench, client, [DONE])
    ended = await bench.guarded("codex", "-c", "model=gpt-5-mini", *client.command[1:])
    assert_finished(ended)
    assert [(s.request.path, s.json["model"]) for s in bench.provider.seen if s.api] == [
        ("/own/v1/responses", "gpt-5-mini")
    ]
    assert (bench.home / ".codex/config.toml").read_text() == settings


async def test_a_company_proxy_is_not_asked_for_loopback(bench, client):
    bench.environment |= dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy"), bench.provider.url)
    play(bench, client, [DONE])
    assert_finished(await bench.guarded(*client.command))


async def test_a_stop_in_a_sub_agent_ends_its_parent_too(bench, client):
    # A parent that went on working could be refused first, and again when its sub-agent's end wakes it.
    play(bench, client, [*client.delegation, DONE], [client.read])
    ended = await bench.guarded(*client.command, flags=("--max-steps", "4"))
    assert (ended.code, ended.run["stop_reason"], ended.run["steps"]) == (122, "max_steps", 4)
    assert SUB in ended.steps
    assert bench.refused == 2  # one for each agent


@only(Codex)
async def test_codex_in_a_script_takes_the_variable_by_its_own_option(bench, client):
    play(bench, client, [client.read, Turn("Monday."), DONE])
    codex = 'codex exec --skip-git-repo-check {} -c openai_base_url="$OPENAI_BASE_URL"'
    script = "; ".join(codex.format(words) for words in (f"'{TASK}'", "resume --last 'And then?'"))
    ended = await bench.guarded("sh", "-c", script)
    assert_finished(ended)
    assert ended.steps == [MAIN, MAIN, ("main", 2)]
