"""Arize Phoenix as the receiver. docs/telemetry.md says how to run this."""

import asyncio
import json
import os
import socket
from contextlib import suppress

import aiohttp
import pytest

from tests.support.agent import Agent
from tests.support.replies import Turn

PHOENIX = os.environ.get("LOOP_GUARD_PHOENIX")
HTTP, GRPC = "http://127.0.0.1:6006", "http://127.0.0.1:4317"
TRACES = """{ projects { edges { node { spans(first: 100) { edges { node {
    name spanKind parentId context { traceId spanId } attributes
    tokenCountPrompt tokenCountCompletion cumulativeTokenCountPrompt cumulativeTokenCountCompletion
} } } } } } }"""

pytestmark = pytest.mark.skipif(not PHOENIX, reason="LOOP_GUARD_PHOENIX does not name a `phoenix` program")


@pytest.fixture
async def phoenix(tmp_path, unstarted):
    """Gives a function that waits until Phoenix shows that many spans."""
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], (
        "Run this in a network namespace that has only loopback."
    )
    switches = {"PHOENIX_TELEMETRY_ENABLED": "false", "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false"}
    places = {"HOME": str(tmp_path), "PHOENIX_WORKING_DIR": str(tmp_path), "PHOENIX_HOST": "127.0.0.1"}
    log = tmp_path / "phoenix.log"
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            PHOENIX, "serve", env=switches | places, stdout=output, stderr=output
        )

    async def shown(count):
        async with asyncio.timeout(180):
            while True:
                assert process.returncode is None, log.read_text()
                with suppress(aiohttp.ClientConnectionError):
                    async with unstarted.http.post(f"{HTTP}/graphql", json={"query": TRACES}) as reply:
                        projects = (await reply.json())["data"]["projects"]["edges"]
                    spans = [edge["node"] for it in projects for edge in it["node"]["spans"]["edges"]]
                    if len(spans) >= count:
                        return spans
                await asyncio.sleep(0.5)

    try:
        await shown(0)
        yield shown
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def test_phoenix_shows_our_runs_with_the_right_tokens(unstarted, provider, phoenix):
    for number, (protocol, url) in enumerate({"http/protobuf": HTTP, "grpc": GRPC}.items(), 1):
        unstarted.write_policy(f'[otlp]\nendpoint = "{url}"\nprotocol = "{protocol}"\ncontent = true')
        await unstarted.start()
        provider.play(Turn("", [("read", {"path": "a"})], 1200, 35), Turn("Done.", [], 1500, 12))
        trace_id = (await Agent(unstarted, "anthropic", task=f"Task {number}").loop()).trace_id
        await unstarted.stop()

        spans = [span for span in await phoenix(4 * number) if span["context"]["traceId"] == trace_id]
        [root] = [span for span in spans if span["parentId"] is None]
        calls = sorted((s for s in spans if s["spanKind"] == "llm"), key=lambda s: s["tokenCountPrompt"])
        assert sorted(span["spanKind"] for span in spans) == ["agent", "llm", "llm", "tool"]
        assert [(s["tokenCountPrompt"], s["tokenCountCompletion"]) for s in calls] == [(1200, 35), (1500, 12)]
        assert (root["cumulativeTokenCountPrompt"], root["cumulativeTokenCountCompletion"]) == (2700, 47)
        assert f"Task {number}" in str(json.loads(calls[0]["attributes"])["llm"]["input_messages"])
