import asyncio
import io
import json
import os
from threading import Event

import boto3
import httpx
import pytest
from moto.server import ThreadedMotoServer

from collector import portable, transcript_targets, transcripts
from loop_guard.config.errors import ConfigError
from loop_guard.config.parse import parse
from loop_guard.config.schema import Retention
from loop_guard.records import Content
from proxy.importing.rows import read_rows
from proxy.settings import StartError
from tests.support.agent import Agent
from tests.support.replies import Turn
from tests.support.server import until
from tests.support.transcripts import Desk

TOKEN = "ghp_" + "Zq7" * 12


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def s3(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test-secret")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", url)
    yield boto3.client("s3", "us-east-1", endpoint_url=url)
    httpx.post(f"{url}/moto-api/reset", trust_env=False)  # its buckets belong to the process
    server.stop()


def texts_in(file):
    (row,) = read_rows(io.BytesIO(file), "run.jsonl")
    records = portable.from_json(row.value["records"])
    return [json.loads(record.body).get("text") for record in records if isinstance(record, Content)]


async def warnings(proxy):
    return (await proxy.api("/api/status")).json["warnings"]


async def test_a_bucket_that_fails_is_shown_and_tried_again(proxy, s3, monkeypatch):
    monkeypatch.setattr(transcripts, "QUIET_S", 0)
    monkeypatch.setattr(transcripts, "RETRY_AFTER_S", [0] * 1000)
    proxy.set_policy(f'[transcripts]\nto = "s3://runs/a/b"\nendpoint = "{s3.meta.endpoint_url}"')
    got = await Agent(proxy, task=f"Use {TOKEN}").step()
    async with asyncio.timeout(60):
        while not (shown := await warnings(proxy)):
            await asyncio.sleep(0.05)
        assert "cannot be copied (1 waiting)" in shown[0] and "test-secret" not in shown[0]
        assert b"cannot be copied" in (await proxy.api("/runs")).body
        await asyncio.to_thread(s3.create_bucket, Bucket="runs")
        while await warnings(proxy):
            await asyncio.sleep(0.05)
    (key,) = [entry["Key"] for entry in s3.list_objects_v2(Bucket="runs")["Contents"]]
    assert key.startswith("a/b/20") and key.endswith(f"/{got.trace_id}.jsonl")
    assert texts_in(s3.get_object(Bucket="runs", Key=key)["Body"].read()) == ["Use ghp_[masked]", "Hello."]
    assert b'transcripts_total{result="written"} 1' in (await proxy.api("/metrics")).body


async def test_only_kept_runs_reach_the_folder_and_a_shutdown_writes_what_waits(proxy, tmp_path):
    proxy.set_policy(
        f"[transcripts]\nto = '{tmp_path / 'copies'}'\n[defaults]\nsample_rate = 0\nmax_steps = 1\n"
        '[projects.private]\ncapture = "metadata"\n[projects.some]\ncapture = "sampled"'
    )
    agents = {
        name: Agent(proxy, task=name, project=name.split()[0])
        for name in ("all", "private", "some", "some more")
    }
    for agent in agents.values():
        await agent.step()
    for name in ("private", "some more"):
        agents[name].say("Go on.")
        assert (await agents[name].step()).status == 403
    await proxy.stop()
    copies = {path.stem: texts_in(path.read_bytes()) for path in (tmp_path / "copies").glob("*/*.jsonl")}
    assert {trace_id: texts[:2] for trace_id, texts in copies.items()} == {
        agents[name].trace_id: [name, "Hello."] for name in ("all", "some more")
    }


async def test_a_full_queue_and_a_last_failure_are_counted(proxy, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(transcripts, "MAX_QUEUED_RUNS", 1)
    monkeypatch.setattr(transcripts, "RETRY_AFTER_S", [0])
    monkeypatch.setattr(transcripts, "QUIET_S", 600)
    (tmp_path / "a-file").touch()
    proxy.set_policy(f"[transcripts]\nto = '{tmp_path / 'a-file'}'")
    queued, _ = [await Agent(proxy, task=task).step() for task in "ab"]
    await proxy.api(f"/api/runs/{queued.trace_id}/stop", "POST")
    await until(lambda: "was given up" in caplog.text)
    assert b'transcripts_total{result="failed"} 2' in (await proxy.api("/metrics")).body
    assert "given up since the server started: 2." in (await warnings(proxy))[1]
    assert caplog.text.count("was given up") == 1


async def copied(proxy, task="The task."):
    """Stopping a run has it copied at once."""

    async def metric():
        lines = (await proxy.api("/metrics")).body.splitlines()
        return [line for line in lines if b'transcripts_total{result="written"}' in line]

    before, got = await metric(), await Agent(proxy, task=task).step()
    await proxy.api(f"/api/runs/{got.trace_id}/stop", "POST")
    async with asyncio.timeout(60):
        while await metric() == before:
            await asyncio.sleep(0.05)
    return got.trace_id


def bucket_policy(s3):
    s3.create_bucket(Bucket="runs")
    return f'[transcripts]\nto = "s3://runs/a"\nendpoint = "{s3.meta.endpoint_url}"'


def in_bucket(s3):
    return [entry["Key"][-38:-6] for entry in s3.list_objects_v2(Bucket="runs").get("Contents", [])]


@pytest.mark.parametrize("serving", [True, False])
async def test_delete_removes_the_copies_in_the_bucket_and_in_an_earlier_folder(proxy, s3, tmp_path, serving):
    proxy.set_policy(f"[transcripts]\nto = '{tmp_path / 'copies'}'")
    doomed, other = await copied(proxy), await copied(proxy, "Another.")
    proxy.set_policy(bucket_policy(s3))
    await proxy.api(f"/api/runs/{doomed}/stop", "POST")
    await until(lambda: in_bucket(s3) == [doomed])
    if not serving:
        await proxy.stop()
    code, output, _ = await proxy.command("delete", doomed)
    assert ([path.stem for path in tmp_path.glob("copies/*/*")], in_bucket(s3)) == ([other], [])
    assert code == 0 and str(tmp_path / "copies") in output and "s3://runs/a/20" in output


@pytest.mark.parametrize("cause", ["no longer names", "no credentials", "404 Not Found"])
async def test_delete_names_a_copy_that_it_cannot_remove(proxy, s3, monkeypatch, cause):
    proxy.set_policy(bucket_policy(s3))
    doomed = await copied(proxy)
    [key] = [entry["Key"] for entry in s3.list_objects_v2(Bucket="runs")["Contents"]]
    if cause == "no longer names":
        proxy.set_policy("# nothing")
    elif cause == "no credentials":
        await proxy.stop()
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    else:
        s3.delete_object(Bucket="runs", Key=key)
        s3.delete_bucket(Bucket="runs")
    code, output, errors = await proxy.command("delete", doomed)
    assert code == 1 and f"Deleted run {doomed}" in output
    assert f"may remain at s3://runs/{key}" in errors and cause in errors and "test-secret" not in errors
    assert "No run has" in (await proxy.command("delete", doomed))[2]


async def test_the_runs_page_removes_the_copy_too(proxy, tmp_path):
    proxy.set_policy(f"[transcripts]\nto = '{tmp_path / 'copies'}'")
    await proxy.api(f"/runs/{await copied(proxy)}/delete", "POST")
    assert list(tmp_path.glob("copies/*/*")) == []


async def test_a_copy_that_was_on_its_way_does_not_outlive_its_run(proxy, tmp_path, monkeypatch):
    on_its_way, deleted, write = Event(), Event(), transcript_targets.replace_file

    def slowly(path, data):
        on_its_way.set()
        deleted.wait(60)
        write(path, data)

    monkeypatch.setattr(transcript_targets, "replace_file", slowly)
    proxy.set_policy(f"[transcripts]\nto = '{tmp_path / 'copies'}'")
    got = await Agent(proxy).step()
    await proxy.api(f"/api/runs/{got.trace_id}/stop", "POST")
    await until(on_its_way.is_set)
    assert (await proxy.api(f"/api/runs/{got.trace_id}", "DELETE")).status == 200
    deleted.set()
    await proxy.stop()
    assert list(tmp_path.glob("copies/*/*")) == []


async def test_another_stores_copy_is_neither_replaced_nor_removed_once_imported(proxy, tmp_path):
    proxy.set_policy(f"[transcripts]\nto = '{tmp_path / 'copies'}'")
    theirs = await copied(proxy)
    [copy] = tmp_path.glob("copies/*/*")
    await proxy.stop()
    proxy.data_dir = tmp_path / "another store"
    await proxy.start()
    await copied(proxy, "Ours.")
    assert (await proxy.command("import", str(copy)))[0] == 0
    before = copy.read_bytes()
    assert (await proxy.api(f"/api/runs/{theirs}/stop", "POST")).status == 200
    await proxy.stop()
    assert (await proxy.command("delete", theirs))[0] == 0 and copy.read_bytes() == before


async def pruned_and_continued(proxy, provider, limits):
    """The agent does not send its history again, so only the copy has it."""
    provider.play(Turn("Looking.", [("look", {"at": "a tree"})]), Turn("First answer."), Turn("Last answer."))
    await Agent(proxy, task="First task.", run="named").loop("a leaf")
    await proxy.restart()
    assert proxy.server.store.prune(limits, 2**62)
    await Agent(proxy, task="Last task.", run="named").step()
    await proxy.stop()


@pytest.mark.parametrize("limits", [Retention(content_days=1), Retention(span_days=1)])
async def test_a_copy_keeps_what_retention_took_from_a_run_that_goes_on(proxy, provider, tmp_path, limits):
    proxy.set_policy(f"[transcripts]\nto = '{tmp_path / 'copies'}'")
    await pruned_and_continued(proxy, provider, limits)
    [copy], there = tmp_path.glob("copies/*/*"), Desk(tmp_path / "there")
    assert {"First task.", "First answer.", "Last task.", "Last answer."} < set(texts_in(copy.read_bytes()))
    assert copy.stat().st_mode & 0o077 == 0
    there.run("import", copy)
    assert there.sql("SELECT title, steps, tool_calls, pruned_spans FROM runs") == [("First task.", 3, 1, 0)]
    assert "a tree" in there.sql("SELECT arguments FROM spans WHERE kind = 'tool'")[0][0]


async def test_a_new_run_with_the_id_of_a_pruned_one_leaves_its_line(proxy, provider, s3):
    proxy.set_policy(bucket_policy(s3))
    await pruned_and_continued(proxy, provider, Retention(run_days=0.1))
    [entry] = s3.list_objects_v2(Bucket="runs")["Contents"]
    lines = s3.get_object(Bucket="runs", Key=entry["Key"])["Body"].read().splitlines()
    assert [texts_in(line)[0] for line in lines] == ["Last task.", "First task."]


async def test_a_bucket_with_no_credentials_stops_the_start(unstarted):
    unstarted.write_policy('[transcripts]\nto = "s3://runs"\nendpoint = "http://127.0.0.1:9"')
    with pytest.raises(StartError, match="Set AWS_ACCESS_KEY_ID"):
        await unstarted.start()


@pytest.mark.parametrize("to", ["copies", "gs://runs", "s3://"])
def test_a_target_that_is_neither_a_full_path_nor_a_bucket_is_refused(to):
    with pytest.raises(ConfigError, match="full path"):
        parse(f'[transcripts]\nto = "{to}"', "policy")
