"""Recorded provider traffic is counted exactly."""

import gzip
import json
import os
import random
from pathlib import Path
from urllib.parse import unquote

import pytest

from proxy.wire import endpoint
from proxy.wire.base import Changes

CORPUS = Path(os.environ.get("LOOP_GUARD_CORPUS", Path(__file__).parents[4] / "shared" / "corpus"))
COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


@pytest.fixture(scope="module")
def exchanges():
    file = CORPUS / "exchanges.jsonl.gz"
    if not file.exists():
        pytest.skip(f"{file} does not exist: set LOOP_GUARD_CORPUS")
    with gzip.open(file) as lines:
        return [json.loads(line) for line in lines]


def wire_and_path(row):
    path = unquote(row["path"].partition("?")[0])
    return endpoint(row["method"], path, "").wire, path


def read_reply(row):
    wire, body = wire_and_path(row)[0], row["response_body"].encode()
    if not row["stream"]:
        return wire.read_reply(body)
    reader, cuts = (
        wire.open_stream(hide_usage=False),
        sorted(random.Random(1).choices(range(len(body)), k=20)),
    )
    for start, end in zip([0, *cuts], [*cuts, None], strict=True):
        reader.feed(body[start:end])
        if reader.done:  # Nothing that counts may come later.
            return reader.reply()
    reader.flush()
    return reader.reply()


def test_usage_and_tool_calls_are_exact(exchanges):
    scored = [r for r in exchanges if r["expect"] and "provider_usage_inconsistent" not in (r["notes"] or ())]
    assert scored
    for row in scored:
        reply = read_reply(row)
        # Where passes are billed apart, the corpus gives true totals for input and output only.
        expected = row.get("expect_all_iterations") or {key: row["expect"][key] or 0 for key in COUNTS}
        assert {key: getattr(reply.usage, key) for key in expected} == expected, row["id"]
        assert [call.name for call in reply.message.calls] == row["expect"]["tool_calls"], row["id"]


def test_requests_are_read_and_a_rewrite_changes_no_history(exchanges):
    for row in exchanges:
        wire, path = wire_and_path(row)
        request = wire.read_request(json.dumps(row["request"]).encode(), path)
        again = wire.read_request(
            wire.rewrite(request, Changes(items=request.items, output_limit=2000)), path
        )
        assert wire.name == row["api"], row["id"]
        assert list(map(bytes, again.items)) == list(map(bytes, request.items)), row["id"]
        assert request.kind != "generate" or again.output_limit <= 2000, row["id"]
