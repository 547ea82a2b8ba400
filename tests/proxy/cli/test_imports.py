import json

import pytest

from loop_guard.estimate import text_tokens
from tests.support.agent import Agent
from tests.support.replies import Turn
from tests.support.server import spans
from tests.support.transcripts import Desk, transcript, write_lines


def test_a_transcript_becomes_a_finished_run_with_estimates(tmp_path):
    desk = Desk(tmp_path)
    result = desk.take_in(transcript("a stone " * 500, "a root", answer=None, success=False, id="t-7"))
    assert result.exit_code == 0 and "1 run with 2 steps" in result.stdout and "estimates" in result.stdout
    assert desk.sql("SELECT project, title, state, grouped_by, session, succeeded, tool_calls FROM runs") == [
        ("imported", "Tidy the garden.", "finished", "import", "t-7", False, 2)
    ]
    first, second = desk.sql(
        "SELECT input_tokens, output_tokens, cost_usd, usage_estimated FROM spans "
        "WHERE kind = 'model' ORDER BY step"
    )
    assert second[0] - sum(first[:2]) == pytest.approx(text_tokens("a stone " * 500), abs=10)
    assert second[2:] == (pytest.approx((second[0] * 3 + second[1] * 15) / 1e6), True)


def test_guards_only_observe_and_nothing_is_cut(tmp_path):
    limits = "max_steps = 2\nmax_tool_result_chars = 100\nrun_budget_usd = 0\n"
    desk = Desk(tmp_path, f"[defaults]\n{limits}[total]\ndaily_budget_usd = 0\n")
    desk.take_in(transcript(*["Error: the spade broke. " * 40] * 9))
    assert desk.sql("SELECT steps, state FROM runs") == [(10, "finished")]
    assert desk.sql("SELECT DISTINCT result_chars = sent_chars FROM spans WHERE kind = 'tool'") == [(True,)]
    assert desk.sql("SELECT rule, step FROM events WHERE action = 'would_stop' ORDER BY step") == [
        ("run_budget_usd", 0),
        ("max_steps", 2),
        ("no_progress", 5),
    ]


def test_equal_rows_stay_apart_and_a_second_import_adds_nothing(tmp_path):
    desk, rows = Desk(tmp_path), [transcript("a"), transcript("a"), transcript("a", "b")]
    desk.take_in(*rows)
    again = desk.take_in(*(json.dumps(row, sort_keys=True) for row in reversed(rows)), transcript("new"))
    assert "Imported 1 run" in again.stdout and "Already in the store: 3 runs" in again.stdout
    assert desk.sql("SELECT steps FROM runs ORDER BY steps") == [(2,), (2,), (2,), (3,)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("{oops", "not JSON"),
        ({"conversation": []}, "`messages`"),
        ({"messages": "hello"}, "$.messages"),
        ({"messages": [{"role": "human", "content": "Hi"}]}, "message 1 has the role 'human'"),
        ({"messages": [{"role": "user", "content": "Hi"}]}, "no assistant message"),
        ({"messages": [{"role": "assistant", "tool_calls": [{"name": "dig"}]}]}, "`function`"),
        (transcript(success="mostly"), "$.success"),
        ({"trace_id": "ab", "steps": 3}, "no `records`"),
        ({"trace_id": "ab", "records": [{"type": "\x1b[2J"}]}, "record 1"),
    ],
)
def test_a_bad_line_is_reported_by_number_and_costs_nothing_else(tmp_path, row, cause):
    result = Desk(tmp_path).take_in(transcript("a"), row, transcript("b"))
    assert result.exit_code == 1 and "Imported 2 runs" in result.stdout
    assert result.stderr.startswith("runs.jsonl: line 2: ") and cause in result.stderr
    assert "\x1b" not in result.stderr


def test_other_shapes_of_conversation(tmp_path):
    use = {"type": "tool_use", "id": "t1", "name": "dig", "input": {}}
    blocks = [
        {"role": "user", "content": "Blocks"},
        {"role": "assistant", "content": [use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "a stone"}]},
    ]
    in_text = [
        ("user", "Text"),
        ("assistant", "```bash\nls\n```"),
        ("user", "a.txt\n"),
        ("assistant", "Done."),
    ]
    greeting = [("system", "Be kind."), ("assistant", "Hello!"), ("assistant", "Anyone?"), ("user", "Bye")]
    desk = Desk(tmp_path)
    desk.take_in(
        {"messages": blocks},
        *([{"role": role, "content": text} for role, text in said] for said in (in_text, greeting)),
        transcript({"depth": 3}, task="Object"),
        options=["--model", "mock-model"],
    )
    assert desk.sql("SELECT title, steps, agents, tools, cost_usd > 0 FROM runs ORDER BY title") == [
        ("", 2, 1, [], True),
        ("Blocks", 1, 1, ["dig"], True),
        ("Object", 2, 1, ["dig"], True),
        ("Text", 2, 1, ["bash"], True),
    ]
    assert desk.sql("SELECT result_chars FROM spans WHERE kind = 'tool' ORDER BY 1") == [(6,), (7,), (11,)]


def test_sampling_keeps_the_transcripts_that_failed(tmp_path):
    desk = Desk(tmp_path, '[defaults]\ncapture = "sampled"\nsample_rate = 0\n')
    desk.take_in(transcript("a stone", success=True), transcript("a root", success=False))
    exported = desk.run("export").stdout
    assert ("a stone" in exported, "a root" in exported) == (False, True)


def test_an_unknown_price_stays_unknown(tmp_path):
    desk = Desk(tmp_path)
    assert "No price is known for 2 calls" in desk.take_in(transcript("a", model="home-made")).stdout
    assert desk.sql("SELECT cost_usd FROM runs") == [(None,)]


async def test_beside_a_server_it_uses_no_budget_and_takes_in_no_live_call(proxy, provider, tmp_path):
    proxy.set_policy("[projects.p]\ndaily_budget_usd = 1")
    row = transcript("a stone " * 400_000, "a root")
    code, output, errors = await proxy.command(
        "import", write_lines(tmp_path / "a.jsonl", row), "--project=P"
    )
    assert (code, errors) == (0, ""), output
    [imported] = await proxy.runs()
    assert imported["cost_usd"] > 1

    await proxy.restart()
    provider.play(Turn("You are welcome."))
    agent = Agent(proxy, project="p")
    agent.history = [row["messages"][1], *row["messages"][4:], {"role": "user", "content": "Thanks."}]
    assert (await agent.step()).status == 200
    assert agent.trace_id != imported["trace_id"]
    assert len(spans(await proxy.run(imported["trace_id"]), "model")) == 3


async def test_the_servers_own_capture_setting_holds(proxy, tmp_path):
    proxy.set_policy('[defaults]\ncapture = "metadata"')
    (other := tmp_path / "other.toml").touch()
    await proxy.command("import", write_lines(tmp_path / "a.jsonl", transcript("a stone")), "--config", other)
    [run] = await proxy.runs()
    assert (run["title"], run["steps"]) == ("", 2)
    assert b"a stone" not in (await proxy.api(f"/api/runs/{run['trace_id']}/steps/1")).body


async def test_the_route_refuses_what_is_no_run(proxy):
    for body in (b"nonsense", b"\x91\x90"):
        assert (await proxy.api("/api/imports", "POST", data=body)).status == 422


def test_a_second_import_gives_a_run_the_price_that_it_lacked(tmp_path):
    desk, rows = Desk(tmp_path), [transcript("a stone", model=None), transcript("b", model="home-made")]
    assert "import them again with --model NAME or with the model under" in desk.take_in(*rows).stdout
    assert "Already in the store: 2 runs" in desk.take_in(*rows).stdout
    assert "Imported 1 run" in desk.take_in(*rows, options=["--model=mock-model"]).stdout
    assert "Imported nothing" in desk.take_in(*rows, options=["--model=gpt-4o"]).stdout
    assert desk.sql("SELECT steps, cost_usd > 0 FROM runs ORDER BY 2") == [(2, True), (2, None)]
    assert '"text":"a stone"' in desk.run("export").stdout


@pytest.mark.parametrize(("capture", "kept"), [("full", True), ("metadata", False)])
def test_last_words_that_got_no_reply_are_noted(tmp_path, capture, kept):
    desk, row = Desk(tmp_path, f'[defaults]\ncapture = "{capture}"\n'), transcript("a")
    row["messages"].append({"role": "user", "content": "Thanks, bye."})
    desk.take_in(row, transcript("b", answer=None))
    assert desk.sql("SELECT step FROM events WHERE rule = 'import'") == [(2,)]
    assert ("Thanks, bye." in desk.run("export").stdout) == kept
