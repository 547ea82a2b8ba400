"""A model on loopback that streams its scripts as Chat Completions, and keeps a prompt cache."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from itertools import takewhile
from random import Random
from typing import Any

from aiohttp import web

from proxy.demo.script import Script, Step
from proxy.wire.framing import write_event

CHARS_PER_TOKEN = 4
TOKENS_PER_S = 5000
"""About eighty times a real model's speed, so that the demo takes seconds."""


class ScriptedModel:
    def __init__(self, scripts: Iterable[Script]) -> None:
        self._scripts = {part.task: part for script in scripts for part in script.with_sub_agents()}
        self._cached: dict[str, list[str]] = {}
        """By task: the parts of its latest prompt."""

    async def answer(self, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
            script = self._scripts[body["messages"][1]["content"]]
            number = sum(message["role"] == "assistant" for message in body["messages"])
            step = script.steps[number]
        except (LookupError, TypeError, ValueError):
            message = "The demo's model is scripted and knows only the demo's tasks. Use `loop-guard serve`."
            return web.json_response({"error": {"message": message}}, status=400)
        delta = _delta(step)
        usage = self._usage(script.task, body, step, delta)
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "model": script.model}

        def chunk(**choice: object) -> dict[str, Any]:
            return head | {"object": "chat.completion.chunk", "choices": [{"index": 0, **choice}]}

        reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await reply.prepare(request)
        await asyncio.sleep(Random(f"{script.task}{number}").uniform(0.015, 0.06))
        await reply.write(write_event(json.dumps(chunk(delta=delta)).encode()))
        await asyncio.sleep(usage["completion_tokens"] / TOKENS_PER_S)
        last = chunk(delta={}, finish_reason="tool_calls" if step.uses else "stop") | {"usage": usage}
        await reply.write(write_event(json.dumps(last).encode()) + write_event(b"[DONE]"))
        return reply

    def _usage(self, task: str, body: dict[str, Any], step: Step, delta: dict[str, Any]) -> dict[str, Any]:
        parts = [json.dumps(part) for part in (body.get("tools"), *body["messages"])]
        same = takewhile(
            lambda pair: pair[0] == pair[1], zip(parts, self._cached.get(task, ()), strict=False)
        )
        cached_chars = sum(len(part) for part, _ in same)
        self._cached[task] = parts
        return {
            "prompt_tokens": sum(map(len, parts)) // CHARS_PER_TOKEN,
            "prompt_tokens_details": {"cached_tokens": cached_chars // CHARS_PER_TOKEN // 128 * 128},
            "completion_tokens": len(json.dumps(delta)) // CHARS_PER_TOKEN + step.thinking_tokens,
            "completion_tokens_details": {"reasoning_tokens": step.thinking_tokens},
        }


def _delta(step: Step) -> dict[str, Any]:
    calls = [
        {
            "index": index,
            "id": f"call_{secrets.token_hex(12)}",
            "type": "function",
            "function": {"name": use.tool, "arguments": json.dumps(use.arguments)},
        }
        for index, use in enumerate(step.uses)
    ]
    return {"role": "assistant", "content": step.says, "tool_calls": calls}


@asynccontextmanager
async def scripted_model(scripts: Iterable[Script]) -> AsyncIterator[str]:
    """Gives its URL."""
    app = web.Application(client_max_size=1 << 24)
    app.router.add_route("*", "/{path:.*}", ScriptedModel(scripts).answer)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
