import json
import logging
import signal

from proxy.logs import JsonLines, TextLines
from tests.support.agent import Agent


async def test_serve_logs_a_stop_as_one_json_object(unstarted):
    unstarted.write_policy("[projects.ops]\nmax_steps = 0")
    await unstarted.spawn("--log-json")
    got = await Agent(unstarted, project="ops").step()
    await unstarted.stop(signal.SIGTERM)
    [entry] = [json.loads(line) for line in unstarted.log.read_text().splitlines() if line.startswith("{")]
    fields = [entry[name] for name in ("level", "event", "rule", "project", "trace_id")]
    assert fields == ["info", "stop", "max_steps", "ops", got.trace_id]


def test_nobodys_text_can_start_a_line():
    error = ValueError("a\nINFO forged")
    record = logging.makeLogRecord({"msg": "x\nINFO \x1b[2J", "levelname": "ERROR"})
    record.exc_info = ValueError, error, None
    first, *rest = TextLines().format(record).splitlines()
    assert first.endswith("ERROR x INFO  [2J") and rest and all(line.startswith("    ") for line in rest)
    [line] = JsonLines().format(record).splitlines()
    assert json.loads(line)["exception"] == "ValueError: a\nINFO forged"
