"""Sets the demo up apart from the user's files, plays its scenes, and asks the API what became of them."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp

from proxy.demo.agent import Agent, RefusedError
from proxy.demo.model import scripted_model
from proxy.demo.scenes import policy, scenes
from proxy.demo.script import Scene
from proxy.server import Server, serving
from proxy.settings import Settings, StartError

LOOK_S = 0.25
RunView = dict[str, Any]
"""A run and its costs, as the API gives them."""


class Stage:
    def __init__(self, server: Server, http: aiohttp.ClientSession) -> None:
        self.server = server
        self._http = http

    async def play(self, scene: Scene) -> AsyncGenerator[RunView, None]:
        """Gives the run each time that it comes to rest. An agent that a person lets go on, goes on."""
        agent = Agent(
            self._http, f"{self.server.addresses.proxy_url}/p/{scene.project}/openai/v1", scene.script
        )
        while True:
            work = asyncio.create_task(agent.work())
            try:
                if await self._waits_for_approval(agent, work):
                    yield await self._run(agent)
                with suppress(RefusedError):
                    await work
            finally:
                work.cancel()
            yield (run := await self._run(agent))
            if run.get("state") != "stopped":
                return
            while (await self._run(agent)).get("state") == "stopped":
                await asyncio.sleep(4 * LOOK_S)

    async def _waits_for_approval(self, agent: Agent, work: "asyncio.Task[str]") -> bool:
        while not (await asyncio.wait([work], timeout=LOOK_S))[0]:
            if any(held.trace_id == agent.trace_id for held in await self.server.control.approvals()):
                return True
        return False

    async def _run(self, agent: Agent) -> RunView:
        """Empty once a person has deleted it."""
        await asyncio.to_thread(self.server.store.flush)
        return await self._get(f"{agent.trace_id}/costs") | await self._get(agent.trace_id)

    async def _get(self, path: str) -> RunView:
        url = f"{self.server.addresses.dashboard_url}/api/runs/{path}"
        async with self._http.get(url, headers={"authorization": f"Bearer {self.server.token}"}) as reply:
            return dict(await reply.json()) if reply.ok else {}


@asynccontextmanager
async def staged() -> AsyncIterator[Stage]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="loop-guard-demo-")))
        model_url = await stack.enter_async_context(scripted_model(scene.script for scene in scenes()))
        settings = Settings(config=folder / "loop-guard.toml", data_dir=folder / "data", drain_s=0.4)
        settings.config.write_text(policy(model_url), encoding="utf-8")
        try:
            server = await stack.enter_async_context(serving(settings))
        except StartError:
            server = await stack.enter_async_context(serving(replace(settings, port=0, dashboard_port=0)))
        http = aiohttp.ClientSession(
            headers={"user-agent": "loop-guard-demo"}, timeout=aiohttp.ClientTimeout(total=None)
        )
        yield Stage(server, await stack.enter_async_context(http))
