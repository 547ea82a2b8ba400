"""Agents, a provider that keeps a bill, and an audit of the store against both. All of it on loopback."""

import asyncio
import json
import random
import re
import socket
import struct
import sys
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.support.agent import PATHS, Agent
from tests.support.replies import APIS, WORDINGS, Turn
from tests.support.server import KEY, Got, Proxy

INPUT_NUSD, OUTPUT_NUSD = 3000, 15_000
TIGHT_NUSD = 40_000_000
POLICY = f"""
[total]
monthly_budget_usd = 1000000
[projects.tight]
run_budget_usd = {TIGHT_NUSD / 1e9}
[projects.cut]
max_tool_result_chars = 300
"""
MISHAPS = {"": 88, "429": 3, "reset": 2, "broken reply": 2, "hang-up": 3, "slow reader": 2}
NO_MISHAPS = {"": 1}
_LIMIT = re.compile(rb'"max_?(?:completion_|output_?)?tokens": ?(\d+)', re.IGNORECASE)


@dataclass(slots=True)
class Entry:
    """One call, as its agent and the provider know it."""

    conversation: int
    api: str
    stream: bool
    mishap: str
    last: bool
    billed_nusd: int = 0
    whole: bool = False
    """The agent got all of a good reply."""
    reply: dict | None = None
    sent: bytes = b""


def reset(transport):
    transport.get_extra_info("socket").setsockopt(
        socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
    )
    transport.abort()


class Traffic:
    """A call's number travels in its `traceparent`, which the provider reads and the span keeps."""

    def __init__(self, seed, mishaps=MISHAPS, projects=("default", "tight", "cut")):
        self.dice, self.mishaps, self.projects = random.Random(seed), mishaps, projects
        self.entries, self.faults, self.statuses = [], Counter(), Counter()
        self.result_lines = [1, 10, 60]
        self.killed_when_full = False
        """A call that ended on a full disk then has a `crashed` span, at its hold."""
        self._conversations = count()

    @asynccontextmanager
    async def proxy_in(self, folder):
        """The proxy is yet to be started."""
        self.provider = web.Server(self._provide, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(self.provider, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=90)) as http:
            self.proxy = Proxy(Path(folder), self, http)
            try:
                yield self.proxy
            finally:
                await self.proxy.stop()
                await runner.cleanup()

    async def drive(self, calls, agents=32):
        """Until there have been so many more calls. An agent sends a call again until it gets through."""
        until = len(self.entries) + calls

        async def work():
            while len(self.entries) < until:
                await self._converse(until)

        await asyncio.gather(*(work() for _ in range(agents)))

    async def _converse(self, until):
        dice, number = self.dice, next(self._conversations)
        api, stream, steps = dice.choice(APIS), dice.random() < 0.5, dice.randint(1, 9)
        where = {"project": dice.choice(self.projects), "run": f"r{number}" if dice.random() < 0.3 else None}
        fields = {"stream": True} if stream and api != "gemini" else {}
        agent = Agent(self, api, f"Do task {number}.", api == "responses" and dice.random() < 0.5, fields)
        while steps and len(self.entries) < until:
            (mishap,) = dice.choices(list(self.mishaps), list(self.mishaps.values()))
            agent.where = where | {"entry": Entry(number, api, stream, mishap, last=steps == 1)}
            status = (await agent.step()).status
            self.statuses[where["project"], status] += 1
            if status == 403:
                return
            if status == 200:
                agent.answer(f"Line {len(self.entries)} of the report. " * dice.choice(self.result_lines))
                steps -= 1
            elif status in (0, 503):
                await asyncio.sleep(0.02)

    async def post(self, body, path, entry, **where):
        """For `Agent`, which reads a reply as JSON whether or not it came as a stream."""
        self.entries.append(entry)
        number = len(self.entries)
        headers = {"authorization": f"Bearer {KEY}", "traceparent": f"00-{number:032x}-{number:016x}-01"}
        if entry.stream and path == PATHS["gemini"]:
            path = path.replace("generate", "streamGenerate") + "?alt=sse"
        try:
            async with asyncio.timeout(0.05 if entry.mishap == "hang-up" and not entry.stream else None):
                async with self.proxy.http.post(
                    self.proxy.url(path, **where), json=body, headers=headers
                ) as got:
                    received = await self._read(got, entry)
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, aiohttp.ClientConnectorError):
                entry.mishap = "server down"
                await asyncio.sleep(0.2)
            self.faults["a call hung"] += isinstance(error, TimeoutError) and entry.mishap != "hang-up"
            return Got(0, {}, b"")
        finally:
            reply, sent, entry.reply, entry.sent = entry.reply, entry.sent, None, b""
        entry.whole = got.status == 200
        self.faults["a reply was changed"] += entry.whole and received != sent
        self.faults[f"status {got.status}"] += got.status not in (200, 403, 429, 502, 503)
        return Got(got.status, {}, json.dumps(reply).encode())

    async def _read(self, got, entry):
        if entry.mishap == "hang-up" and got.status == 200:
            await got.content.readany()
            got.close()
            raise aiohttp.ClientConnectionError
        if entry.mishap == "slow reader":
            await asyncio.sleep(0.1)
        return await got.read()

    async def _provide(self, request):
        body, entry = await request.read(), self.entries[int(request.headers["traceparent"][36:52], 16) - 1]
        if entry.mishap == "429":
            return web.json_response({"error": {"message": "Slow down."}}, status=429)
        if entry.mishap == "reset":
            reset(request.transport)
            return web.Response()
        limit = int(found[1]) if (found := _LIMIT.search(body)) else 4096
        turn = Turn("Working on it.", [] if entry.last else [("read", {"page": len(self.entries)})])
        turn.input_tokens, turn.output_tokens = 1 + len(body) // 40, min(limit, self.dice.randint(5, 900))
        entry.billed_nusd += turn.input_tokens * INPUT_NUSD + turn.output_tokens * OUTPUT_NUSD
        asked = {"model": "mock-model", "stream_options": {"include_usage": b"include_usage" in body}}
        entry.reply, events = WORDINGS[entry.api](turn, asked)
        if entry.stream and entry.mishap == "slow reader":  # more than the sockets between us can take
            events.insert(1, b": %s\n\n" % (b"." * 1000) * self.dice.choice([10] * 19 + [6000]))
        parts = events if entry.stream else [json.dumps(entry.reply).encode()]
        entry.sent = b"".join(part for part in parts if b'"choices": []' not in part)
        return await self._send(request, entry, parts)

    async def _send(self, request, entry, parts):
        reply = web.StreamResponse()
        reply.content_type = "text/event-stream" if entry.stream else "application/json"
        reply.content_length = None if entry.stream else len(parts[0])
        try:
            await reply.prepare(request)
            if entry.mishap not in ("hang-up", "broken reply"):
                for part in parts:
                    await reply.write(part)
                return reply
            whole = b"".join(parts)
            await reply.write(whole[: len(whole) // 3])
            await asyncio.sleep(60 if entry.mishap == "hang-up" else 0.002)
            self.faults["a hang-up did not reach the provider"] += entry.mishap == "hang-up"
            reset(request.transport)
        except ConnectionError:
            pass
        return reply

    async def budget(self):
        """Spent and held over all projects, in nano-dollars, as the server enforces them."""
        meter = (await self.proxy.api("/api/budgets")).json["budgets"][0]
        return round(meter["spent_usd"] * 1e9), round(meter["held_usd"] * 1e9)

    def audit(self, store, enforced_nusd=None):
        """Notes each fault, and prints how the spans add up to the bill."""
        query = "SELECT traceparent, trace_id, project, outcome, usage_estimated, cost_nusd FROM model_spans"
        with store.cursor() as db:
            rows = db.execute(query).fetchall()
            in_runs, flying = db.execute("SELECT sum(cost_nusd), sum(calls_in_flight) FROM runs").fetchone()
        faults, spans, crashed = self.faults, {}, []
        traces, conversations, tight = defaultdict(set), defaultdict(set), Counter()
        for parent, trace_id, project, outcome, estimated, nusd in rows:
            tight[trace_id] += nusd * (project == "tight")
            if outcome == "crashed":
                crashed.append(nusd)
                continue
            number = int(parent[33:], 16)
            faults["a call has two spans"] += number in spans
            spans[number] = estimated, nusd
            if (entry := self.entries[number - 1]).whole:
                traces[entry.conversation].add(trace_id)
                conversations[trace_id].add(entry.conversation)
        total_nusd = sum(row[-1] for row in rows)
        faults["a conversation is in two runs"] += sum(len(ids) > 1 for ids in traces.values())
        faults["a run holds two conversations"] += sum(len(ids) > 1 for ids in conversations.values())
        faults["a run passed its budget"] += sum(nusd > TIGHT_NUSD for nusd in tight.values())
        faults["runs and spans add up differently"] += in_runs != total_nusd
        faults["a call is still in flight"] += flying
        faults["enforced spend is not the sum of the spans"] += enforced_nusd not in (None, total_nusd)
        self._compare(spans, crashed)
        made = sum(entry.mishap != "server down" for entry in self.entries)
        print(f"{made:,} calls, {len(rows):,} spans, {len(conversations):,} runs with a step")

    def _compare(self, spans, crashed):
        lines = defaultdict(lambda: [0, 0, 0])
        for number, entry in enumerate(self.entries, 1):
            estimated, nusd = spans.get(number, (None, 0))
            excused = self.killed_when_full and estimated is None
            self.faults["an answered call has no exact span"] += entry.whole and not (
                estimated is False or excused
            )
            if estimated is None and not entry.billed_nusd:
                continue
            if estimated is None:
                kind = "in flight at a crash"
            elif estimated:
                kind = "estimated"
            elif entry.mishap == "broken reply" and not nusd:
                kind = "reset before any of the reply was read"
            else:
                kind = "exact"
                self.faults["an exact span differs from the bill"] += nusd != entry.billed_nusd
            lines[kind] = [a + b for a, b in zip(lines[kind], (1, nusd, entry.billed_nusd), strict=True)]
        self.faults["a billed call has no span"] += max(0, lines["in flight at a crash"][0] - len(crashed))
        lines["in flight at a crash"][:2] = len(crashed), sum(crashed)
        for kind, (calls, stored, billed) in lines.items():
            print(f"{kind:40} {calls:9,} spans  ${stored / 1e9:14.6f} stored  ${billed / 1e9:14.6f} billed")

    def finish(self):
        if found := +self.faults:
            sys.exit("\n".join(f"FAULT: {what} ({times:,})" for what, times in found.items()))
        print("No fault.")


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
