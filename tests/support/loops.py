"""Scripted agents: ones that are stuck and ones that only look it.

A script gives step n (from 0) as a list of `Call`s. STUCK maps a name to the script and the most
steps it may take. HEALTHY maps a name to the script and its length.
"""

import hashlib
import json
import uuid
from typing import NamedTuple


class Call(NamedTuple):
    name: str
    arguments: dict
    result: str
    duration_ms: float = 5


def noise(n, chars=12):
    return hashlib.sha256(str(n).encode()).hexdigest()[:chars]


def shell(command, result, **more):
    return Call("bash", {"command": command}, result, **more)


def edit(n, result="ok"):
    return Call("edit", {"path": f"src/part_{n}.py", "new": f"limit = {n}"}, result)


def user(n, exists=True):
    return Call("get_user", {"id": n}, f"user {n}: {noise(n)}" if exists else f"Error: user {n} not found")


def same_call(result, **more):
    return lambda n: [Call("look_up", {"query": "order"}, result(n), **more)]


def in_turn(*makers):
    return lambda n: [makers[n % len(makers)](n // len(makers))]


def cycle(length):
    return lambda n: [shell(f"cat part_{n % length}", f"part {n % length}: " + LISTING)]


def noted(key, result="order 4417: two items, delivered"):
    return lambda n: [Call("look_up", {"order": 4417, key: f"Let me look once more ({noise(n)})"}, result)]


def batch(result):
    return lambda n: [Call("act", {"id": 4100 + n}, result.replace("#", str(4100 + n)))]


def rotated(n):
    calls = [Call("weather", {"city": city}, f"{city}: rain") for city in ("Oslo", "Lima", "Pune")]
    return calls[n % 3 :] + calls[: n % 3]


def failing_tests(n, **more):
    report = f"tests/test_cart.py F.\n{LISTING}\nE assert 3 == 4\n=== 1 failed, 1 passed in 0.{n + 11}s ==="
    return shell("pytest", report, **more)


def codex_text(n, output):
    return (
        f"Chunk ID: {noise(n, 6)}\nWall time: 0.{n}31 seconds\nProcess exited with code 0\nOutput:\n{output}"
    )


def codex_json(n, output):
    fields = {"chunk_id": noise(n, 6), "wall_time_seconds": 0.0113 * (n + 1), "exit_code": 0}
    return json.dumps(fields | {"output": output})


def mcp_block(text):
    return json.dumps({"type": "text", "text": text, "annotations": None})


ENVELOPES = {
    "a JSON string": json.dumps,
    "one key": lambda text: json.dumps({"result": text}, ensure_ascii=False),
    "an MCP block": mcp_block,
    "an MCP block, twice": lambda text: json.dumps({"output": mcp_block(text)}),
    "an MCP result, indented": lambda text: json.dumps(
        {"content": [{"type": "text", "text": text}], "isError": False}, indent=2
    ),
    "a repr of blocks": lambda text: repr([{"type": "text", "text": text}]),
    "a repr of an MCP result": lambda text: (
        f"meta=None content=[TextContent(type='text', text={text!r}, annotations=None)] isError=False"
    ),
}
LISTING = "".join(
    f"def total_{word}(cart):\n    return sum(cart.{word})\n" for word in "abcdefghijklmnopqrst"
)
DIRTY = "On branch main\nChanges not staged for commit:\n" + "\tmodified:   src/shop/cart/totals.py\n" * 5
NO_MATCH = "No documents matched the query. " + "Try other keywords, or remove the filters. " * 3
SENT = "Письмо успешно отправлено получателю и сохранено в папке «Отправленные»."

STUCK = {
    "one call": (same_call(lambda n: "order 4417: two items, delivered"), 5),
    "one call, no output": (same_call(lambda n: ""), 5),
    "one call, long output": (same_call(lambda n: LISTING * 20), 5),
    "one call, keys in another order": (
        lambda n: [Call("find", dict([("a", 1), ("b", 2)][:: (-1) ** n]), "none")],
        5,
    ),
    **{f"cycle of {length}": (cycle(length), 2 * length + 3) for length in (2, 3, 4, 5)},
    "parallel calls in another order": (rotated, 6),
    "timestamp": (same_call(lambda n: f"2031-03-04T10:{n:02}:07.{n}Z upstream refused the connection"), 5),
    "clock time": (same_call(lambda n: f"[9:59:{n:02}] no rows"), 5),
    "epoch time": (same_call(lambda n: json.dumps({"error": "locked", "at": 1930000000 + n})), 5),
    "labelled time": (same_call(lambda n: json.dumps({"rows": [], "elapsed_ms": 97 + n})), 5),
    "duration": (same_call(lambda n: f"Error: gave up after {998 + n}ms"), 5),
    "duration in a test report": (lambda n: [failing_tests(n)], 5),
    "process id": (same_call(lambda n: f"worker crashed (pid {9998 + n})"), 5),
    "process id in words": (same_call(lambda n: f"Error: process {310 + n} was killed"), 5),
    "request id": (same_call(lambda n: json.dumps({"error": "bad plan", "requestId": noise(n)})), 5),
    "bare request id": (same_call(lambda n: f"Error 500 ({uuid.UUID(noise(n, 32))})"), 5),
    "object address": (same_call(lambda n: f"<Cart object at 0x7f{noise(n, 10)}>"), 5),
    "volatile parts deep in a log": (
        same_call(lambda n: f"{LISTING}10:00:{n:02} pid={n} request_id={noise(n)} refused\n{LISTING}"),
        5,
    ),
    "codex, text": (same_call(lambda n: codex_text(n, "a.py")), 5),
    "codex, json": (same_call(lambda n: codex_json(n, LISTING)), 5),
    "varied arguments, one error": (lambda n: [shell(f"deploy --try {noise(n)}", "Permission denied")], 6),
    "made-up ids": (lambda n: [Call("get_order", {"id": f"#W{n}71"}, f"Error: order #W{n}71 not found")], 9),
    "made-up ids, with thinking between": (
        in_turn(lambda n: user(n, False), lambda n: Call("think", {"thought": noise(n)}, "")),
        20,
    ),
    "one missing id, with others found between": (in_turn(lambda n: user(-1, False), user), 13),
    "commands that do not exist": (lambda n: [shell(f"fix{n}", f"bash: fix{n}: command not found")], 6),
    "made-up ids, as numbers": (
        lambda n: [Call("get_user", {"id": 70 + n}, json.dumps({"detail": f"User {70 + n} does not exist"}))],
        9,
    ),
    "made-up ids, in parallel": (
        lambda n: [Call("get_user", {"id": f"u{n}x{k}"}, f"no such user: u{n}x{k}") for k in range(4)],
        9,
    ),
    "tools that do not exist": (lambda n: [Call(f"fix_{noise(n)}", {}, f"Unknown tool: fix_{noise(n)}")], 6),
    "varied arguments, one long answer": (lambda n: [Call("search", {"q": noise(n)}, LISTING)], 7),
    **{f"only `{key}` differs": (noted(key), 5) for key in ("reason", "thought", "description", "my_note")},
    "only a note differs, answered ok": (noted("explanation", "ok"), 5),
    "only a shell comment differs": (lambda n: [shell(f"# try {noise(n)}\nls", "a.py")], 5),
    "new edits, same failing test": (in_turn(edit, failing_tests), 14),
    "new edits, same slow failing test": (in_turn(edit, lambda n: failing_tests(n, duration_ms=90_000)), 14),
    "new edits, same wrong output": (in_turn(edit, lambda n: shell("python show.py", LISTING)), 30),
    "ids that open a line of a JSON field": (
        same_call(
            lambda n: json.dumps({"code": 1, "log": f"boom\nerror\npid {n}\nts={n}\na1{noise(n)} {n}µs"})
        ),
        5,
    ),
    "a request id quoted twice": (
        same_call(
            lambda n: json.dumps({"n": 1, "a": json.dumps({"b": json.dumps({"request_id": noise(n)})})})
        ),
        5,
    ),
    "varied arguments, one long answer, codex": (lambda n: [shell(f"cat {n}", codex_text(n, LISTING))], 7),
    "varied arguments, one long answer, codex json": (
        lambda n: [shell(f"cat {n}", codex_json(n, LISTING))],
        7,
    ),
    "one benchmark again and again": (lambda n: [Call("bench", {}, f"{LISTING}mean: {900 - n} ms")], 5),
    "only `note` differs, answered ok": (noted("note", '{"status": "ok", "items": 2}'), 5),
    "only a command's description differs": (
        lambda n: [Call("bash", {"command": "make", "description": noise(n)}, "done")],
        5,
    ),
    "a note that is refused each time": (
        lambda n: [Call("save_note", {"topic": "a", "note": noise(n)}, "Error: the notebook is full")],
        5,
    ),
    "one note saved again and again": (
        lambda n: [Call("save_note", {"topic": "a", "note": "b"}, "Saved.")],
        5,
    ),
    **{
        f"a batch answered {result}": (batch(result), 6)
        for result in [
            "Invalid date #",
            "Can't open file #",
            "429 Too Many Requests",
            '{"message": "API rate limit exceeded"}',
            '{"status_code": 502, "body": "Bad Gateway"}',
            '{"data": {"id": #}, "success": false}',
            '{"errorMessage": "boom", "errorType": "KeyError"}',
            '{"id": #, "error_message": "boom"}',
            '{"content": [], "structuredContent": {"id": #}, "isError": true}',
            "Order # is invalid",
            "Job # failed. Nothing was saved.",
            "Cannot update: order # was deleted",
            "There was an error processing order #",
            "Tool ran successfully: error: no table #",
            "Created 0 rows, 2 failed in #",
            '{"id": #, "error": "quota"}',
            "Error saving #, as it was deleted",
            "Patch failed on hunk 1. No changes were applied.",
            "Recipient address invalid. No email was sent.",
            "Field title missing, so no ticket was created.",
            "Validation error on field created_at",
            '{"ok": 0, "errmsg": "ns missing"}',
            'Syntax error near "#"',
            "Query failed on table #",
            "Error from server: no table #",
            "Parameter # missing",
            "Order id # invalid",
            "400 Invalid id #",
            "<result>Invalid id #</result>",
            "❌ Invalid id #",
            " Invalid id #",
        ]
    },
    **{
        f"varied queries, no match, {timing!r}": (batch(NO_MATCH + timing), 7)
        for timing in [
            '"latency": #',
            '"time_ms": #',
            '"searched_at": "2031-03-04T10:00:07.#Z", "latency_ms": #',
            "Time: # ms",
            "(0.# seconds)",
            "0 rows in set (0.# sec)",
            "\nreal\t0m0.#s\nuser\t0m0.#s\nsys\t0m0.#s",
        ]
    },
    "varied queries, the same dated rows": (batch("Order of 2031-03-04T10:00:07Z\n" * 20 + "Time: # ms"), 7),
    **{
        f"only a note to {name} differs": (
            lambda n, name=name, result=result: [Call(name, {"id": "a", "note": noise(n)}, result)],
            5,
        )
        for name, result in [("add_to_cart", "Out of stock"), ("update_order", "No change")]
    },
    "an error about something that runs": (
        same_call(lambda n: '{"id":"vm1","state":"running","error":"cannot delete a running instance"}'),
        5,
    ),
    "made-up ids, in a contraction": (batch("User # doesn't exist"), 9),
    "made-up ids that it couldn't find": (batch("Couldn't find user #"), 9),
    "endless polling": (same_call(lambda n: '{"status": "running"}'), 40),
    "endless slow polling": (same_call(lambda n: "queued", duration_ms=120_000), 400),
}


def waits_then(waiting, **more):
    return same_call(lambda n: waiting if n < 8 else "finished: 3 files", **more)


HEALTHY = {
    "waits on a job": (waits_then('{"status": "pending"}'), 9),
    "waits on a job, in prose": (waits_then("The export is not ready."), 9),
    "waits on a job, long status": (waits_then(json.dumps({"status": "in_progress", "log": LISTING})), 9),
    "waits in the call": (lambda n: [shell("sleep 30 && ls out", "" if n < 8 else "report.pdf")], 9),
    "waits between looks": (in_turn(lambda n: Call("wait", {"s": 5}, ""), lambda n: shell("ls out", "")), 16),
    "polls minutes apart": (same_call(lambda n: "0 new messages", duration_ms=180_000), 30),
    "polls a server that is down": (same_call(lambda n: "Error: refused", duration_ms=60_000), 20),
    "paging": (same_call(lambda n: f"rows: {noise(n)} {noise(-n)}"), 50),
    "paging through ids": (same_call(lambda n: json.dumps([str(uuid.UUID(noise(n, 32)))])), 50),
    "paging through days": (same_call(lambda n: f"2031-{n // 28 + 1:02}-{n % 28 + 1:02}: closed"), 50),
    "progress": (same_call(lambda n: f"10:00:{n:02} copied {2 * n}% in {n}.5s"), 50),
    "offsets": (same_call(lambda n: json.dumps({"offset": 100 * n, "took": n})), 50),
    "fewer failures each time": (same_call(lambda n: f"{50 - n} failed, {n} passed in 1.{n}s"), 50),
    "a count deep in a long result": (same_call(lambda n: f"{LISTING * 9}rows: {n}\n{LISTING * 9}"), 50),
    "a count deep in a long error": (same_call(lambda n: f"Error:\n{LISTING}left: {n}\n{LISTING}"), 50),
    "one edit on many paths, ok": (lambda n: [edit(n)], 40),
    "one edit on many paths, nothing": (lambda n: [edit(n, "")], 40),
    "one edit on many paths, json": (lambda n: [edit(n, '{"ok": true, "error": null, "failed": 0}')], 40),
    "one edit on many paths, codex": (lambda n: [edit(n, codex_text(n, ""))], 40),
    "one edit on many paths, wordy": (
        lambda n: [edit(n, "The file was updated. " + "Look it over. " * 12)],
        40,
    ),
    "one edit on many paths, quoted": (
        lambda n: [Call("edit", {"path": f"p{n}", "new": "raise Exception"}, f"p{n} has raise Exception")],
        40,
    ),
    "a status between edits": (in_turn(lambda n: shell("git status -s", " M cart.py"), edit), 41),
    "a long status between edits": (in_turn(lambda n: shell("git status", DIRTY), edit), 22),
    "a clean lint between edits": (in_turn(edit, lambda n: shell("lint", "0 errors, no failures")), 40),
    "test, edit, test": (in_turn(failing_tests, edit), 8),
    "searches that find nothing": (
        lambda n: [shell(f"grep {noise(n)} .", "<returncode>1</returncode>\n<output>\n</output>")],
        20,
    ),
    "thinking aloud": (lambda n: [Call("think", {"thought": noise(n)}, "")], 20),
    "a description that is the work": (
        lambda n: [Call("add_task", {"list": "home", "description": noise(n)}, "Task added")],
        20,
    ),
    "many lookups that fail in one step": (
        lambda n: [Call("get_user", {"id": k}, "Error: not found") for k in range(30)],
        2,
    ),
    "eight lookups that find nothing": (lambda n: [user(n, False)], 8),
    "a long list of lookups, most of them missing": (lambda n: [user(n, n % 6 == 0)], 300),
    "a clean lint between edits, in a JSON field": (
        in_turn(edit, lambda n: shell("lint", json.dumps({"exit_code": 0, "stdout": "12 files\n0 errors"}))),
        40,
    ),
    "waits on a job, in a JSON field": (
        waits_then(json.dumps({"code": 200, "body": json.dumps({"status": "running", "error": None})})),
        9,
    ),
    "free slots, day by day": (
        lambda n: [Call("free", {"day": n}, json.dumps([{"from": f"2031-02-{n + 1:02}T09:00:00Z"}] * 12))],
        28,
    ),
    "a sweep of benchmarks": (
        lambda n: [shell(f"bench -j {n}", codex_text(n, f"{LISTING}mean: {900 - n} ms"))],
        20,
    ),
    **{
        f"a note that is the work: {name}": (
            lambda n, name=name, key=key, result=result: [Call(name, {"topic": "a", key: noise(n)}, result)],
            20,
        )
        for name, key, result in [
            ("scratchpad", "note", "Note saved."),
            ("updateContact", "notes", '{"success": true}'),
            ("log_thought", "thought", ""),
            ("comment", "comment", "Thanks!"),
        ]
    },
    **{
        f"a batch answered {result}": (batch(result), 20)
        for result in [
            "Failed job # was successfully requeued.",
            "The failed job was successfully requeued.",
            "Retrying failed job #",
            '{"id": #, "error_message": null, "errorMessage": ""}',
            "Deleted invalid record #",
            "Error report # archived",
            '{"success": true, "message": "Failed job # requeued"}',
        ]
    },
    "eight lookups that it could not find": (batch("Could not find user #"), 8),
    "a receipt in another script": (batch(SENT), 20),
    "a receipt in another script, escaped": (batch(json.dumps({"code": 0, "message": SENT})), 20),
    "waits on a job that has had a failure": (waits_then('{"status": "running", "done": 9, "failed": 1}'), 9),
    "waits on a job, spaced status": (
        waits_then(json.dumps({"status": "running", "log": LISTING}, separators=(", ", " : "))),
        9,
    ),
    "files read a second time": (cycle(6), 12),
    "a long run with a check now and then": (
        lambda n: [shell("git status", DIRTY) if n % 8 == 0 else shell(f"cat {n}", noise(n))],
        1000,
    ),
}
