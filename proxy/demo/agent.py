"""An ordinary agent loop: send the history, run the tools that the reply asks for, and go round again."""

import asyncio
from typing import Any

import aiohttp

from loop_guard.calls import Message, ToolCall
from proxy.demo.script import Script, Use
from proxy.wire.chat import WIRE


class RefusedError(Exception):
    """The proxy did not give the agent its reply."""


class Agent:
    def __init__(self, http: aiohttp.ClientSession, base_url: str, script: Script) -> None:
        self.trace_id = ""
        self._http, self._base_url, self._script = http, base_url, script
        self._steps = 0
        self._history: list[dict[str, Any]] = [
            {"role": "system", "content": script.instructions},
            {"role": "user", "content": script.task},
        ]

    async def work(self) -> str:
        """Gives the final answer. After a `RefusedError`, calling it again goes on from where it was."""
        while (reply := await self._ask()).calls:
            step = self._script.steps[self._steps]
            results = await asyncio.gather(*map(self._run_tool, step.uses))
            self._history.append(
                {"role": "assistant", "content": reply.text, "tool_calls": list(map(_echo, reply.calls))}
            )
            for call, result in zip(reply.calls, results, strict=True):
                self._history.append({"role": "tool", "tool_call_id": call.id, "content": result})
            if step.new_rule:
                self._history[0]["content"] += f"\n{step.new_rule}"
            self._steps += 1
        return reply.text

    async def _ask(self) -> Message:
        body = {
            "model": self._script.model,
            "messages": self._history,
            "tools": [_definition(name, list(arguments)) for name, arguments in self._script.tools.items()],
            "max_completion_tokens": 2048,
            "stream": True,
        }
        async with self._http.post(f"{self._base_url}/chat/completions", json=body) as response:
            self.trace_id = response.headers.get("x-loop-guard-trace-id", self.trace_id)
            stream = WIRE.open_stream(hide_usage=False)
            stream.feed(await response.read())
        stream.flush()
        reply = stream.reply()
        if reply.error or not response.ok:
            raise RefusedError(reply.error)
        return reply.message

    async def _run_tool(self, use: Use) -> str:
        await asyncio.sleep(use.takes_ms / 1000)
        if isinstance(use.result, Script):
            return await Agent(self._http, self._base_url, use.result).work()
        return use.result


def _echo(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _definition(name: str, arguments: list[str]) -> dict[str, Any]:
    properties = {argument: {"type": "string"} for argument in arguments}
    parameters = {"type": "object", "properties": properties, "required": arguments}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}
