import asyncio
import csv
import io
import json
import re
from pathlib import Path

import duckdb
import pytest
from aiohttp import web

from collector import export, whole_runs
from collector.store import Store
from collector.views import VIEWS
from loop_guard.config.schema import Retention
from tests.support import otlp
from tests.support.agent import Agent
from tests.support.replies import Turn
from tests.support.server import until
from tests.support.transcripts import Desk, transcript

TITLES = ["=1+1", "+1", "-1", "@SUM(A1)", "\uff1d1", 'plain, "quoted" é']


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("it's"))
    desk.take_in(*(transcript("a stone", task=title) for title in TITLES))
    desk.take_in(transcript("a", "b", task="Newest"), options=["--project=other"])
    return desk


@pytest.mark.parametrize("view", VIEWS)
def test_the_documented_columns_are_the_views_own(desk, view):
    page = (Path(__file__).parents[3] / "docs/data.md").read_text(encoding="utf-8")
    section = page.partition(f"### `{view}`\n")[2].partition("\n#")[0]
    cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    documented = [name for cell in cells for name in re.findall(r"`(\w+)`", cell)]
    assert documented == [name for name, *_ in desk.sql(f"DESCRIBE {view}")]


def test_text_stays_text_in_a_spreadsheet(desk):
    rows = list(csv.DictReader(io.StringIO(desk.run("export", "--format=csv", "--project=Imported").stdout)))
    assert [row["title"] for row in rows] == [f"'{title}" for title in TITLES[:-1]] + TITLES[-1:]
    assert (rows[0]["tools"], rows[0]["steps"]) == ('["dig"]', "2")
    told = desk.run("sql", "--format=csv", "SELECT -1 AS number, ' =A1' AS text").stdout
    assert list(csv.reader(io.StringIO(told)))[1] == ["-1", "' =A1"]


def test_the_formats_agree(desk, tmp_path):
    totals = set()
    for name in ("a.jsonl", "a.csv", "a.parquet"):
        assert "Wrote 23 spans" in desk.run("export", "spans", "-o", tmp_path / name).stderr
        assert (tmp_path / name).stat().st_mode & 0o077 == 0
        query = (
            f"SELECT count(*), round(sum(cost_usd), 9), epoch_us(min(started_at)) FROM '{tmp_path / name}'"
        )
        totals.update(duckdb.sql(query).fetchall())
    assert [total[:2] for total in totals] == desk.sql("SELECT 23, round(sum(cost_usd), 9) FROM runs")


def test_filters(desk):
    def titles(*options):
        return [json.loads(line)["title"] for line in desk.run("export", *options).stdout.splitlines()]

    [(trace_id, started_at)] = desk.sql("SELECT trace_id, started_at FROM runs WHERE project = 'other'")
    for option in ("--project=OTHER", "--run=last", f"--run={trace_id[:10]}", f"--since={started_at}"):
        assert titles(option) == titles(option, "--no-records") == ["Newest"]
    assert titles(f"--until={started_at}", "--since=1h") == TITLES
    assert titles("--until=2020-01-01") == titles("--project=x' OR true --") == []
    assert desk.run("export", "--since=yesterday").exit_code == 2


def test_an_unknown_run_is_an_error_and_writes_no_file(desk, tmp_path):
    told = desk.run("export", "spans", "--run=ffff0000", "-o", tmp_path / "a.csv")
    assert (told.exit_code, told.stderr) == (1, "loop-guard: No run has the id ffff0000.\n")
    assert not any(tmp_path.iterdir())


def test_sql_prints_a_safe_table_and_changes_nothing(desk):
    told = desk.run("sql", "SELECT chr(27) || '[2J' AS a, NULL AS a, now() > min(started_at) AS b FROM runs")
    assert told.stdout.splitlines()[1].split() == ["[2J", "NULL", "true"]
    assert "first 1,000 rows" in desk.run("sql", "FROM range(1001)").stderr
    assert desk.sql("PIVOT (SELECT kind FROM spans) ON kind") == [(15, 8)]
    for query, cause in [
        ("DELETE FROM store.runs", "read-only"),
        ("CREATE TABLE store.mine AS SELECT 1", "read-only"),
        ("SELECT 1; INSTALL './no-such-file.duckdb_extension'", "Only queries"),
        ("SELECT cost FROM runs", "cost_usd"),
    ]:
        result = desk.run("sql", query)
        assert result.exit_code == 1 and cause in result.stderr
    assert desk.sql("SELECT count(*) FROM runs") == [(7,)]


def test_a_failed_query_leaves_the_old_file(desk, tmp_path):
    (target := tmp_path / "old.csv").write_text("old")
    assert desk.run("sql", "SELECT error('no')", "-o", target).exit_code == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_batches_lose_and_mix_nothing(desk, monkeypatch):
    whole = desk.run("export").stdout
    monkeypatch.setattr(whole_runs, "BATCH_SPANS", 12)
    monkeypatch.setattr(export, "PART_CHARS", 200)
    assert desk.run("export").stdout == whole and whole.count("a stone") == len(TITLES)


@pytest.mark.parametrize("limits", [Retention(), Retention(span_days=1)], ids=["whole", "pruned"])
async def test_a_run_comes_back_with_every_figure(proxy, provider, tmp_path, limits):
    look = Turn("Looking.", [("look", {})])
    provider.play(look, look, Turn("Done."))
    await Agent(proxy, task="Finished").loop()
    provider.play(look, web.Response(status=500))
    await Agent(proxy, task="Failed").loop()
    root = otlp.span(1) | {"status": {"code": 2}}
    await otlp.report(proxy, root, otlp.chat(2, tokens=(700, 30), parent=1))
    await proxy.stop()
    here, there = Desk(tmp_path / "here"), Desk(tmp_path / "there")
    here.data_dir = proxy.data_dir
    with Store(here.data_dir) as store:
        store.prune(limits, 2**62)
    assert "Imported 3 runs with 5 steps" in there.take_in(here.run("export").stdout).stdout
    rows = "SELECT * EXCLUDE (grouped_by, first_seq, last_seq, pruned, pending) FROM store.runs ORDER BY 1"
    assert there.sql(rows) == here.sql(rows)
    assert there.sql("SELECT state FROM runs ORDER BY state") == [("error",), ("error",), ("finished",)]


async def test_an_export_taken_in_again_is_the_same_and_counts_once(proxy, provider, tmp_path):
    proxy.set_policy("[defaults]\nmax_steps = 3")
    provider.play(Turn("Looking.", [("look", {"at": "a tree"})], input_tokens=12_345))
    for where in ({}, {"run": "named"}):
        await Agent(proxy, project="p", **where).loop("a leaf")
    file, there = tmp_path / "runs.jsonl", Desk(tmp_path / "there")
    assert (await proxy.command("export", "-o", file))[0] == 0

    assert "Already in the store: 2 runs" in (await proxy.command("import", file))[1]
    assert "Imported 2 runs" in there.run("import", file).stdout
    assert "Imported nothing" in there.run("import", file).stdout
    facts = "SELECT cost_usd, steps, state, stop_reason, estimated_calls FROM runs ORDER BY started_at"
    assert there.sql(facts) == [(0.112005, 3, "stopped", "max_steps", 0)] * 2
    assert there.sql("FROM store.spend") == []
    back = there.run("export").stdout
    assert back.count('"a leaf"') == file.read_text().count('"a leaf"') > 0
    file.write_text(back)
    assert "Already in the store: 2 runs" in (await proxy.command("import", file))[1]

    await proxy.stop()
    proxy.data_dir = there.data_dir
    await proxy.start()
    assert (await Agent(proxy, project="p", run="named").step()).status == 200
    assert sorted(run["steps"] for run in await proxy.runs()) == [1, 3, 3]


async def test_runs_that_had_one_name_are_all_imported(proxy, tmp_path):
    exports, there = [], Desk(tmp_path / "there")
    for model in ("no-price", "mock-model"):
        agent = Agent(proxy, task=f"With {model}", run="nightly", fields={"model": model})
        await agent.step()
        exports.append((await proxy.command("export"))[1])
        await proxy.api(f"/api/runs/{agent.trace_id}", "DELETE")
    await Agent(proxy, run="nightly").step()
    (tmp_path / "runs.jsonl").write_text("".join(exports))
    assert "Imported 2 runs" in (await proxy.command("import", tmp_path / "runs.jsonl"))[1]
    for export_text in exports:
        there.take_in(export_text)
    assert there.sql("SELECT count(*) FROM runs") == [(2,)]


@pytest.mark.parametrize("total", [-1, 2**63 - 1])
def test_a_total_that_no_run_can_have_is_a_bad_row(tmp_path, total):
    head = {"trace_id": "a" * 32, "project": "p", "at_us": 1}
    row = head | {"records": [head | {"type": "Pruned", "totals": {"model_calls": total}}]}
    assert "a total is out of range" in Desk(tmp_path).take_in(row).stderr


async def test_a_run_that_came_by_otlp_keeps_its_tokens(proxy, tmp_path):
    await otlp.report(proxy, otlp.span(1), otlp.chat(2, tokens=(700, 30), parent=1))
    file, there = tmp_path / "runs.jsonl", Desk(tmp_path / "there")
    await proxy.command("export", "-o", file)
    assert there.run("import", file).exit_code == 0
    for view in ("runs", "spans"):
        assert there.sql(f"SELECT sum(input_tokens), sum(output_tokens) FROM {view}") == [(700, 30)]


async def test_a_query_beside_a_server_sees_a_call_in_flight_as_it_is(proxy, provider):
    may_answer = asyncio.Event()

    async def held_back(seen):
        await may_answer.wait()
        return Turn("Hello.")

    provider.script = held_back
    call = asyncio.create_task(Agent(proxy).step())
    await until(lambda: provider.seen)
    assert await proxy.command("sql", "SELECT state FROM runs") == (0, "state\nrunning\n", "")
    may_answer.set()
    assert (await call).status == 200


def test_a_table_rounds_floats_and_a_file_does_not(desk):
    query = "SELECT 0.1::DOUBLE + 0.2, 10 / 3, NULL::DOUBLE, 0.000015::DOUBLE, 0 / 3, 1e300"
    cells = desk.run("sql", query).stdout.splitlines()[1].split()
    assert cells == ["0.3", "3.333333333", "NULL", "0.000015", "0", "1e+300"]
    assert "0.30000000000000004" in desk.run("sql", query, "--format", "csv").stdout


def test_import_reads_an_export_named_gz_and_says_which_formats_it_cannot(tmp_path):
    source, target = Desk(tmp_path / "source"), Desk(tmp_path / "target")
    source.take_in(transcript("a"))
    for name in ("runs.jsonl.gz", "runs.csv", "runs.parquet"):
        assert source.run("export", "-o", tmp_path / name).exit_code == 0
    assert "Imported 1 run" in target.run("import", tmp_path / "runs.jsonl.gz").stdout
    for name in ("runs.csv", "runs.parquet"):
        assert "only JSON and JSON Lines" in target.run("import", tmp_path / name).stderr
