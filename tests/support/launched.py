"""`loop-guard run` as a process, around an agent that needs nothing installed."""

import asyncio
import os
import sys

from proxy.launch.pointing import VARIABLES
from tests.support.server import COMMAND, MODEL

_AGENT = f"""
import json, os, sys, urllib.request
history = [{{"role": "user", "content": "Count."}}]
for word in sys.argv[1:]:
    if word == "wait":
        print("waiting", flush=True)
        sys.stdin.readline()
        continue
    body = json.dumps({{"model": "{MODEL}", "messages": history}}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {{"x-loop-guard-key": key}} if (key := os.environ.get("PROJECT_KEY")) else {{}}
    reply = urllib.request.urlopen(urllib.request.Request(url, body, headers))
    history += [json.load(reply)["choices"][0]["message"], {{"role": "user", "content": word}}]
"""


def agent(*words):
    """Makes a call for each word, and at `wait` says so and reads a line."""
    return sys.executable, "-S", "-c", _AGENT, *words


def environment_of(proxy, **more):
    clean = {k: v for k, v in os.environ.items() if k not in VARIABLES and not k.startswith("LOOP_GUARD_")}
    places = {"LOOP_GUARD_CONFIG": str(proxy.config), "LOOP_GUARD_DATA_DIR": str(proxy.data_dir)}
    return clean | places | {"LOOP_GUARD_LINGER_SECONDS": "0"} | more


async def launch(proxy, *arguments, **environment):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    return await asyncio.create_subprocess_exec(
        *COMMAND, "run", *arguments, env=environment_of(proxy, **environment), start_new_session=True, **pipes
    )


async def finish(process, typed=b"\n"):
    output, errors = await asyncio.wait_for(process.communicate(typed), 60)
    return process.returncode, output.decode(), errors.decode()


async def run(proxy, *arguments, **environment):
    return await finish(await launch(proxy, *arguments, **environment))
