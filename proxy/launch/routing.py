"""Which run a command's calls go to, and the base URLs that lead there."""

import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from loop_guard.config.schema import project_name
from loop_guard.run_ids import named_trace_id, with_limits
from proxy.cli.remote import Remote
from proxy.launch import LaunchError
from proxy.target import MAX_NAME_CHARS, BadTargetError, Target, read_target

DEFAULT_PORT = "4100"
_LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0")
_OUR_RUN_ID = re.compile(r"run-[0-9a-f]{16}(~.*)?")


@dataclass(frozen=True)
class Routing:
    server: Remote
    project: str
    run_id: str
    nested: bool
    """The command is part of a run that an outer `run` began."""

    def recorded(self) -> Any:
        """The run as the API has it, or None. A project key wins over the project in the URL."""

        def projects() -> Iterator[str]:
            yield self.project
            yield from {key["project"] for key in self.server.get("/api/keys")["keys"]}

        for project in projects():
            path = f"/api/runs/{named_trace_id(project, self.run_id)}?limit=1"
            if (reply := self.server.request("GET", path, bear=404)).is_success:
                return reply.json()
        return None

    def route(self, name: str, url: str, setting: str) -> str:
        """See `pointing.Route`."""
        proxy_url = self.server.addresses.proxy_url
        if target := read_guarded(setting, url, proxy_url):
            path = f"/{quote(target.upstream)}{target.rest}"
        else:
            reply = self.server.request("POST", "/api/upstreams", json={"name": name, "url": url}, bear=409)
            if reply.is_error:
                raise LaunchError(f"{setting} cannot be used. {reply.json()['detail']}")
            path = reply.json()["path"]
        return f"{proxy_url}/p/{quote(self.project, safe='')}/r/{quote(self.run_id, safe='')}{path}"


def choose_run(
    server: Remote,
    base_urls: Iterable[tuple[str, str]],
    project: str | None,
    budget_usd: float | None,
    max_steps: int | None,
) -> Routing:
    """A base URL that leads to this server already keeps its project, and an outer `run` keeps its run."""
    targets = [t for name, url in base_urls if (t := read_guarded(name, url, server.addresses.proxy_url))]
    outer = next((t for t in targets if _OUR_RUN_ID.fullmatch(t.run_id) or "~" in t.run_id), None)
    had = outer.project if outer else next((t.project for t in targets if t.project), "")
    chosen = project_name(had if project is None else project)
    if len(chosen) > MAX_NAME_CHARS or not chosen.isprintable() or chosen in (".", ".."):
        raise LaunchError(f"A project's name is printable text of at most {MAX_NAME_CHARS} characters.")
    if outer is None:
        return Routing(
            server, chosen, with_limits(f"run-{secrets.token_hex(8)}", budget_usd, max_steps), False
        )
    if chosen != project_name(had):
        raise LaunchError(f'This is inside a run of the project "{project_name(had)}". Leave out --project.')
    so_far = Routing(server, chosen, outer.run_id, True).recorded() or {"cost_usd": 0, "steps": 0}
    run_id = with_limits(
        outer.run_id,
        None if budget_usd is None else budget_usd + (so_far["cost_usd"] or 0),
        None if max_steps is None else max_steps + so_far["steps"],
    )
    return Routing(server, chosen, run_id, True)


def read_guarded(setting: str, url: str, proxy_url: str) -> Target | None:
    """What a base URL says, if it leads to this server.

    One that leads to another loop-guard is refused: through both, each call would be counted twice,
    and round it, the command would escape its limits.
    """
    try:
        parts = urlsplit(url)
    except ValueError:
        return None  # the server says what is wrong with it
    if not parts.netloc:
        return None
    if _place(url) == _place(proxy_url):
        with suppress(BadTargetError):
            if (target := read_target(parts.path.rstrip("/"))).upstream != "v1":
                return target
        raise LaunchError(f"{setting} points at this loop-guard and names no upstream. Unset it.")
    named = re.match(r"/(p|r)/[^/]+/[^/]", parts.path)
    if named or (_place(url)[1] == DEFAULT_PORT and not re.match(r"/(v\d|api\b)|/?$", parts.path)):
        raise LaunchError(
            f"{setting} points at a loop-guard at {parts.netloc.rpartition('@')[2]}, which is not the server "
            "of this data folder. Unset it, or start that server and give its --data-dir."
        )
    return None


def _place(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return "" if parts.hostname in _LOOPBACK else parts.hostname or "", parts.netloc.rpartition(":")[2]
