"""What a server does now and then, between calls."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from collector.clock import now_us
from collector.store import StoreError
from loop_guard.config.file import PolicyFile
from proxy.control import LiveControl
from proxy.pipeline import BACKGROUND_US, Pipeline
from proxy.running import give_memory_back

log = logging.getLogger("loop_guard")

POLICY_CHECK_S = 0.5
UPKEEP_S = 10.0
PRUNE_S = 600.0


@contextmanager
def doing(chore: Coroutine[Any, Any, None]) -> Iterator[None]:
    task = asyncio.create_task(chore)
    try:
        yield
    finally:
        task.cancel()


async def watch_policy(policy_file: PolicyFile, control: LiveControl) -> None:
    while True:
        await asyncio.sleep(POLICY_CHECK_S)
        if policy_file.refresh():
            control.take_up_policy("file")
            if policy_file.error:
                log.error("The last good policy stays in force. %s", policy_file.error)


async def prune(control: LiveControl) -> None:
    while True:
        try:
            await control.prune()
        except StoreError as error:
            log.error("Pruning failed, and will be tried again. %s", error)
        await asyncio.sleep(PRUNE_S)


async def keep_up(pipeline: Pipeline) -> None:
    engine, told = pipeline.engine, None
    while True:
        problem = (await asyncio.to_thread(engine.prices.warm)).problem
        if problem and problem != told:
            log.warning("%s", told := problem)
        await asyncio.sleep(UPKEEP_S)
        engine.live.drop_idle(now_us())
        engine.budgets.ledger.forget_old(now_us())
        pipeline.give_up_background(now_us() - BACKGROUND_US)
        if not pipeline.calls:
            give_memory_back()
