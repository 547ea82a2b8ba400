"""Small records for the store's tests, and a look at what it holds."""

import time

from msgspec import json
from xxhash import xxh3_128_digest

from collector.contents import put_together
from collector.reading import select
from collector.summary import RunRow
from loop_guard import records as r
from loop_guard.calls import Message

T0 = 1_800_000_000_000_000
"""On the hour."""


def span(run="a", step=1, at_us=T0, project="p", **fields):
    return r.ModelSpan(run, project, at_us, step=step, **{"span_id": f"s{step}", "cost_nusd": 10} | fields)


def content(text, run="a"):
    body = json.encode(Message("user", text))
    return r.Content(run, "p", T0, xxh3_128_digest(body), body)


def filters_loaded(store):
    """Waits for the last of them."""
    deadline = time.monotonic() + 60
    while "never stored" in store._writer.batcher.filters[-1]:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def query(store, sql):
    store.flush()
    with store.cursor() as db:
        return db.execute(sql).fetchall()


def runs(store):
    store.flush()
    with store.cursor() as db:
        rows = select(db, RunRow, "runs", "true")
    by_id = {row.trace_id: row for row in rows}
    assert len(by_id) == len(rows)
    return by_id


def texts(store):
    """Fails if a message is stored twice."""
    rows = query(store, "SELECT key, part, body FROM contents")
    assert len({row[:2] for row in rows}) == len(rows)
    return sorted(json.decode(body)["text"] for body in put_together(rows).values())
