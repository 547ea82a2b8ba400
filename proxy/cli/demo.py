"""`loop-guard demo`"""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from proxy.cli.options import fail

if TYPE_CHECKING:
    from proxy.demo.script import Scene
    from proxy.demo.stage import RunView, Stage

_NAME_COLUMNS = 16


def demo(
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Do not open the dashboard.")] = False,
    leave: Annotated[bool, typer.Option("--exit", help="End once the agents have run.")] = False,
) -> None:
    """Watch six scripted agents go through the proxy. It needs no API key and no network."""
    from collector.store import StoreError
    from proxy import running
    from proxy.settings import StartError

    # The user's token must not be printed, and made-up runs must not reach the user's collector.
    for name in [name for name in os.environ if name.startswith(("LOOP_GUARD_", "OTEL_"))]:
        del os.environ[name]
    typer.echo(
        "Six agents are going through the real proxy. The model and the tools are scripted, and the prices\n"
        "are made up. The data is temporary: your own policy and runs are not touched.\n"
    )
    try:
        running.run(_until_told_to_stop(not no_browser, leave))
    except (StoreError, StartError) as error:
        fail(error)


async def _until_told_to_stop(browser: bool, leave: bool) -> None:
    import asyncio

    from proxy.demo.stage import staged
    from proxy.running import told_to_stop

    stop = told_to_stop()
    async with staged() as stage, asyncio.TaskGroup() as tasks:
        show = tasks.create_task(_show(stage, browser, leave))
        if leave:
            show.add_done_callback(lambda _: stop.set())
        await stop.wait()
        show.cancel()


async def _show(stage: "Stage", browser: bool, leave: bool) -> None:
    import asyncio
    import webbrowser
    from contextlib import aclosing
    from threading import Thread

    from proxy.demo.scenes import scenes

    async def follow(scene: "Scene") -> None:
        async with aclosing(stage.play(scene)) as rests:
            typer.echo(_told(scene, await anext(rests)))
            await all_at_rest.wait()
            if not leave:
                async for run in rests:
                    typer.echo(_told(scene, run))

    cast = scenes()
    all_at_rest = asyncio.Barrier(len(cast) + 1)
    async with asyncio.TaskGroup() as tasks:
        for scene in cast:
            tasks.create_task(follow(scene))
        await all_at_rest.wait()
        if leave:
            typer.echo("Without --exit, the dashboard stays open. For your own agents: `loop-guard serve`.")
            return
        link = stage.server.addresses.link(stage.server.token)
        typer.echo(
            f"Dashboard  {link}\nApprove the refund or resume a run, and its agent goes on. Ctrl-C ends.\n"
        )
        if browser:  # some browsers do not return until they are closed
            Thread(target=webbrowser.open, args=[link], daemon=True).start()


def _told(scene: "Scene", run: "RunView") -> str:
    from textwrap import fill

    from dashboard.wording import compact, usd

    if not run:
        return f"{scene.name:{_NAME_COLUMNS}}The run was deleted.\n"
    lines = [f'"{run["title"]}"', run["verdict"]]
    if tokens := run["saved_tokens"]:
        saved = usd(run["saved_usd"])
        lines.append(f"Cutting a long tool result kept out about {compact(tokens)} tokens, or {saved}.")
    if helpers := sum(agent["kind"] == "sub" for agent in run["agents"]):
        lines.append(f"Its {helpers} sub-agents are in the same run, with no id from the agent.")
    if run["findings"]:
        lines.append(f"Findings: {', '.join(dict.fromkeys(finding['rule'] for finding in run['findings']))}.")
    margin = " " * _NAME_COLUMNS
    text = "\n".join(fill(line, 100, initial_indent=margin, subsequent_indent=margin) for line in lines)
    return f"{typer.style(scene.name.ljust(_NAME_COLUMNS), bold=True)}{text.lstrip()}\n"
