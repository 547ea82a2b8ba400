"""Starts a third-party agent with a new home and dummy keys, and reads back what the proxy made of it."""

import asyncio
import os
import pty
import signal
import termios
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from proxy.refusals import Answer
from tests.support.server import COMMAND, KEY, spans

SWITCHES = {
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
    "GEMINI_CLI_TRUST_WORKSPACE": "true",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
KEYS = dict.fromkeys(("OPENAI_API_KEY", "CODEX_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)


@dataclass
class Ended:
    code: int
    output: str
    """The agent's own, without the summary that `run` adds."""
    run: dict

    @property
    def agents(self):
        return [(agent["kind"], agent["name"]) for agent in self.run["agents"] if agent["kind"] != "side"]

    @property
    def tools(self):
        """Each tool span that got its result, with the kind of agent that asked."""
        return [(self._kind(span), span["name"]) for span in spans(self.run, "tool") if not span["pending"]]

    @property
    def steps(self):
        """For each step, its agent's kind and its turn."""
        return [(self._kind(span), span["turn"]) for span in spans(self.run, "model") if span["step"]]

    def started_by(self, kind):
        """The tool whose call began the one agent of this kind."""
        (agent,) = [agent for agent in self.run["agents"] if agent["kind"] == kind]
        return next(s["name"] for s in spans(self.run, "tool") if s["span_id"] == agent["parent_span_id"])

    def _kind(self, span):
        return next(agent["kind"] for agent in self.run["agents"] if agent["agent"] == span["agent"])


class Bench:
    def __init__(self, proxy, installed, folder, monkeypatch):
        self.proxy, self.provider, self.refused = proxy, proxy.provider, 0
        self.home, self.work = folder / "home", folder / "work"
        self.screen, self._terminal = bytearray(), None
        self.home.mkdir()
        self.work.mkdir()
        self.environment = SWITCHES | KEYS
        self.environment |= {
            "HOME": str(self.home),
            "PATH": f"{installed}/python/bin:{installed}/node/node_modules/.bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "COLUMNS": "400",
        }
        admit = proxy.server.pipeline.admit

        async def counting(*arguments):
            outcome = await admit(*arguments)
            self.refused += isinstance(outcome, Answer)
            return outcome

        monkeypatch.setattr(proxy.server.pipeline, "admit", counting)

    def write(self, path, text):
        (self.home / path).parent.mkdir(parents=True, exist_ok=True)
        (self.home / path).write_text(text)

    @contextmanager
    def terminal(self):
        """The next command runs full-screen. Gives a function that types."""
        ours, self._terminal = pty.openpty()
        termios.tcsetwinsize(ours, (50, 200))
        self.environment["TERM"] = "xterm-256color"
        loop = asyncio.get_running_loop()
        loop.add_reader(ours, lambda: self.screen.extend(os.read(ours, 1 << 16)))
        try:
            yield lambda keys: os.write(ours, keys.encode())
        finally:
            loop.remove_reader(ours)
            os.close(ours)
            os.close(self._terminal)
            print(self.screen.decode(errors="replace"))

    async def guarded(self, *command, flags=()):
        places = ("--config", self.proxy.config, "--data-dir", self.proxy.data_dir)
        return await self.plain(*COMMAND, "run", *places, *flags, "--", *command)

    async def plain(self, *command):
        """Fails unless all that the command did is one run."""
        log = self.home.with_name("output")
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *(("setsid", "--ctty") if self._terminal else ("setsid",)),
                *command,
                cwd=self.work,
                env=self.environment,
                stdin=self._terminal or asyncio.subprocess.DEVNULL,
                stdout=self._terminal or output,
                stderr=self._terminal or output,
            )
        try:
            await asyncio.wait_for(process.wait(), 120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            print(text := log.read_text(errors="replace"))
        await self.proxy.idle()
        (summary,) = await self.proxy.runs()
        run = await self.proxy.run(summary["trace_id"])
        return Ended(process.returncode, text.partition("\nloop-guard: ")[0], run)

    def assert_stopped(self, ended, rule, refused=1):
        assert (ended.code, ended.run["state"], ended.run["stop_reason"]) == (122, "stopped", rule)
        assert self.refused == refused
        assert f"loop-guard stopped run {ended.run['trace_id'][:12]} ({rule})" in ended.output
        assert "Your API key is fine" in ended.output
