"""Damaged input for our own parsers. A case is a target and a seed; docs/endurance.md has the results."""

import argparse
import ast
import faulthandler
import gzip
import io
import json
import logging
import random
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path

from collector import imports, portable
from collector.otlp.decoding import JSON, PROTOBUF, RequestError
from collector.otlp.receiver import Receiver
from collector.store import Store
from loop_guard.settle import Ending
from proxy import wire
from proxy.importing.importer import Importer
from proxy.importing.rows import read_rows
from proxy.wire.base import Changes, UnreadableError
from tests.support import otlp
from tests.support.agent import PATHS, Agent
from tests.support.replies import APIS, WORDINGS, Turn
from tests.support.scripted import Scripted, user
from tests.support.server import MODEL
from tests.support.transcripts import transcript

ROOT = Path(__file__).parent.parent
HANG_S = 60
POLICY = '[defaults]\nrun_budget_usd = 5\nmax_tool_result_chars = 200\nno_progress = "nudge"\nmax_steps = 30'
JUNK = [None, True, -1, 0, 3, 2**31, 2**63, 10**30, 1.5, 1e308, float("nan"), [], {}, [None], [[]], [{}]]
JUNK += ["", "\0", "x\ud83d", "²", "🙂" * 300, "9" * 5000, "[" * 3000, '{"a": 1e999}', '{"a": "\\ud83d"}']
TEXTS = ["ok", "Error: no such file", "é" * 500, "```bash\nls\n```", "Action: go[x]", "Done. Tests pass."]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "read", "parameters": SCHEMA}],
    "anthropic": [{"name": "read", "input_schema": SCHEMA}],
    "gemini": [{"functionDeclarations": [{"name": "read", "parameters": SCHEMA}]}],
}


@cache
def words(package):
    """What the package's source looks for, so that random input gets past the first check."""
    nodes = (
        node for file in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))
    )
    texts = (node.value for node in nodes if isinstance(node, ast.Constant))
    texts = (text.decode("latin-1") if isinstance(text, bytes) else text for text in texts)
    pieces = (
        piece for text in texts if isinstance(text, str) for piece in re.split(r"\\[a-zA-Z]|[|()]", text)
    )
    return sorted({piece for piece in pieces if 0 < len(piece) < 40})


def damaged(value, dice, rate, package="proxy/wire"):
    if dice.random() < rate:
        return dice.choice(JUNK if dice.random() < 0.7 else words(package))
    if isinstance(value, dict):
        kept = {key: damaged(inner, dice, rate, package) for key, inner in value.items()}
        return kept | ({dice.choice(words(package)): dice.choice(JUNK)} if dice.random() < rate else {})
    if isinstance(value, list):
        copies = (dice.choice([0, 2]) if dice.random() < rate else 1 for _ in value)
        return [damaged(v, dice, rate, package) for v, n in zip(value, copies, strict=True) for _ in range(n)]
    return value


def scratched(data, dice):
    data = bytearray(data)
    for _ in range(dice.choice([0, 0, 1, 3, 10])):
        at = dice.randrange(len(data) + 1)
        marks = [b"", b"\n", b"\r", b"\n\n", b'"', b"\\", b"{", b"}", b"\xef\xbb\xbf", dice.randbytes(1)]
        data[at : at + dice.choice([0, 1, 1, 30])] = dice.choice(marks)
    return bytes(data)


def a_turn(dice):
    calls = [("read", {"path": dice.choice(TEXTS[:2])})] * dice.choice([0, 1, 1, 1, 3])
    return Turn(dice.choice(["", *TEXTS]), calls)


def a_stream(api, dice, rate):
    def damage(found):
        return b"data: " + json.dumps(damaged(json.loads(found[1]), dice, rate)).encode()

    events = WORDINGS[api](a_turn(dice), {"model": MODEL, "stream_options": {"include_usage": True}})[1]
    body = re.sub(rb"data: (\{.*)", damage, b"".join(events))
    if api == "gemini" and dice.random() < 0.3:
        return b"[%s]" % b",".join(re.findall(rb"data: (.*)", body))
    return body.replace(b"\n", dice.choice([b"\n", b"\n", b"\r\n", b"\r"]))


def streams(dice, store):
    """The same reply, and the same bytes onward, however the stream is split."""
    api, hide_usage = dice.choice(APIS), dice.random() < 0.5
    body, results = scratched(a_stream(api, dice, dice.choice([0, 0.03])), dice), []
    for cuts in ([], range(len(body)), sorted(dice.choices(range(len(body) + 1), k=8))):
        reader = wire.endpoint("POST", PATHS[api], "").wire.open_stream(hide_usage)
        sent = [reader.feed(body[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        results.append((b"".join([*sent, reader.flush()]), reader.reply()))
    assert results[0] == results[1] == results[2], "the split matters"
    assert (hide_usage and api == "chat") or results[0][0] == body, "bytes were changed"


def calls(dice, store):
    """A conversation through the engine: nothing stays held, and a reload gives the same state."""
    s, api, rate = Scripted(POLICY), dice.choice(APIS), dice.choice([0, 0.005, 0.03])
    agent, run_id = Agent(None, api, fields={"tools": TOOLS[api]}), dice.choice(["", dice.randbytes(8).hex()])
    for _ in range(dice.randint(1, 14)):
        try:
            arrival = s.place(damaged(agent.body(), dice, rate), api, run_id=run_id)
        except UnreadableError:
            continue
        if s.admit(arrival):
            continue
        reader, changes = arrival.request.reader, Changes(items=arrival.sent_items(), output_limit=9)
        json.loads(reader.rewrite(arrival.request, changes))
        if dice.random() < 0.2:
            (stream := reader.open_stream(False)).feed(scratched(a_stream(api, dice, rate), dice))
            outcome = dice.choice(["ok", "error", "aborted"])
            s.end(arrival, Ending(outcome=outcome, duration_ms=5, status=200, reply=stream.reply()))
            continue
        whole = WORDINGS[api](a_turn(dice), {"model": MODEL})[0]
        reply = reader.read_reply(json.dumps(damaged(whole, dice, rate)).encode())
        s.end(arrival, Ending(outcome="ok", duration_ms=5, status=200, reply=reply))
        agent.take(whole)
        (agent.answer if agent.calls else agent.say)(dice.choice(TEXTS))
    before = state_of(s.engine)
    s.restart()
    assert state_of(s.engine) == before, "a reload differs"
    store.write(s.records)


def state_of(engine):
    state = {}
    for run in engine.live.by_id.values():
        assert (run.visitors, run.in_flight, run.held_nusd, run.held_tokens) == (0, 0, 0, 0), "a hold leaked"
        agents = [
            (a.kind, a.keys, a.turn_steps, a.failures, a.progress.stuck(False), [t.open for t in a.tips])
            for a in run.agents.values()
        ]
        state[run.trace_id] = (
            run.steps,
            run.turns,
            run.tokens,
            run.spent_nusd,
            run.stop,
            run.edits.in_order,
            agents,
        )
    return state


def traces(dice, store):
    s, trace, media_type = Scripted(), dice.randbytes(16).hex(), dice.choice([JSON, PROTOBUF])
    values = [*TEXTS, 5, -1, 2**62, 1.5, 1e308, True, [1, "a"], {"a": {"b": 1}}, "chat", MODEL]
    attributes = {dice.choice(words("collector/otlp")): dice.choice(values) for _ in range(30)}
    sent = otlp.request(otlp.chat(2, parent=1, trace=trace), otlp.span(1, "work", attributes, trace=trace))
    sent = damaged(sent, dice, 0.01, "collector/otlp") if media_type == JSON else sent
    body, coding = scratched(otlp.encoded(sent, media_type), dice), dice.choice(["", "", "", "gzip"])
    with suppress(RequestError):
        body = scratched(gzip.compress(body), dice) if coding else body
        Receiver(store, lambda: s.config, s.engine.prices).receive(body, media_type, coding)


def files(dice, store):
    """Transcripts and exported runs. What is taken in can be stored."""
    s = Scripted()
    s.step([user("Go.")], a_turn(dice))
    exported = {"trace_id": s.records[0].trace_id, "records": json.loads(portable.to_json(s.records))}
    rows = [transcript(*dice.choices(TEXTS, k=3), tools=TOOLS["chat"]), exported]
    lines = [json.dumps(damaged(row, dice, dice.choice([0.005, 0.03]))) for row in rows]
    data, name = scratched("\n".join(lines).encode(), dice), dice.choice(["a.jsonl", "a.json", "a.jsonl.gz"])
    data = scratched(gzip.compress(data), dice) if name.endswith(".gz") else data
    Importer(s.config, s.engine.prices).take(
        read_rows(io.BytesIO(data), name), lambda runs: imports.add_runs(store, s.config, runs), str.strip
    )


def patterns(dice, store):
    """Four times the text may take four times as long, with room for noise, and never sixteen."""
    marks = ["", " ", "\n", "1", "a", "/", ".", ":", "-", '"', "<", "`", "{", "\\", "=", "\t"]
    head, *parts = (dice.choice(dice.choice([marks, words("loop_guard")])) for _ in range(4))
    unit = "".join(parts[: dice.randint(1, 3)]) or " "
    short_s = seconds_for(head + unit * (20_000 // len(unit)))
    if short_s > 0.01:
        long = head + unit * (80_000 // len(unit))
        assert min(seconds_for(long) for _ in range(2)) < 9 * short_s, f"not linear: {head!r} + {unit!r} * n"


def seconds_for(text):
    """As a task, a reply, a tool's arguments, its result, and a text agent's result."""
    s, history = Scripted(), [user(text)]
    began = time.thread_time()
    _, reply = s.step(history, Turn(text, [("bash", {"command": text})]))
    history += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text}]
    _, reply = s.step(history, Turn(text))
    s.step([*history, reply, user(text)], Turn(text))
    return time.thread_time() - began


TARGETS = {target.__name__: target for target in (streams, calls, traces, files, patterns)}


@contextmanager
def watched_store():
    """Also fails on a fault that the product survives and only logs, or on a record that it cannot keep."""
    logged = BufferingHandler(10**6)
    logged.setLevel(logging.WARNING)
    logging.root.addHandler(logged)
    try:
        with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
            yield store
            store.flush(HANG_S)
    finally:
        logging.root.removeHandler(logged)
    assert not logged.buffer, [record.getMessage() for record in logged.buffer[:5]]


def fuzz(name, seconds, seed):
    faults, first, until = Counter(), seed, time.process_time() + seconds
    with watched_store() as store:
        while seed == first or time.process_time() < until:
            faulthandler.dump_traceback_later(HANG_S, exit=True)
            try:
                TARGETS[name](random.Random(seed), store)
            except Exception as error:
                kind = type(error), traceback.extract_tb(error.__traceback__)[-1].lineno
                faults[kind] += 1
                if faults[kind] <= 2:
                    print(f"{name} --seed {seed}\n{traceback.format_exc(-3)[-1200:]}")
            seed += 1
        faulthandler.cancel_dump_traceback_later()
        print(f"{name:9} {seed - first:9,} cases {faults.total():5,} faults", flush=True)
    return faults.total()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=30, help="of CPU, for each target")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    asked = parser.parse_args()
    sys.exit(bool(sum(fuzz(name, asked.seconds, asked.seed) for name in asked.targets)))
