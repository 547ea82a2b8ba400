"""Points a command at the proxy: the arguments and the environment that it is started with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from proxy.addresses import BASE_URL_VARIABLES
from proxy.launch import codex

Route = Callable[[str, str, str], str]
"""Takes an upstream's name, the base URL that the user had (or nothing) and the setting that held it.
Gives the base URL that leads to the same place through the proxy."""

OTHER_VARIABLES = {
    "OPENAI_API_BASE": "openai",
    "ANTHROPIC_API_URL": "anthropic",
    "ANTHROPIC_API_BASE": "anthropic",
    "GEMINI_API_BASE": "",
    "GOOGLE_VERTEX_BASE_URL": "",
    "AZURE_OPENAI_ENDPOINT": "",
}
"""Some clients put these first, so a call would go round the proxy. Each is changed only when it is set:
LangChain's Azure client fails when it finds `OPENAI_API_BASE`. A name says whose main variable it is
another spelling of."""

VARIABLES = BASE_URL_VARIABLES | OTHER_VARIABLES
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_OUR_SECRETS = (
    "LOOP_GUARD_TOKEN",
    "LOOP_GUARD_READ_TOKEN",
    "LOOP_GUARD_REDIS_URL",
)
"""With these an agent could lift its own stop."""


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    environment: dict[str, str]


def point(command: Sequence[str], environment: Mapping[str, str], route: Route) -> Launch:
    had = base_urls_in(environment)
    pointed = {variable: route(VARIABLES[variable], url, variable) for variable, url in had.items()}
    for variable, name in BASE_URL_VARIABLES.items():
        if variable not in pointed:
            spellings = (url for other, url in pointed.items() if VARIABLES[other] == name)
            pointed[variable] = next(spellings, "") or route(name, "", variable)
    argv = list(command)
    if codex.is_codex(command):
        setting, url = codex.base_url_setting(command, environment)
        argv = codex.with_setting(command, setting, route("openai", url, f"Codex's {setting}"))
    kept = {name: value for name, value in environment.items() if name not in _OUR_SECRETS}
    # Without these headers Claude Code does not say which of its calls are errands or compactions.
    hints = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}
    direct = _not_proxied(environment, urlsplit(pointed["OPENAI_BASE_URL"]).hostname or "")
    return Launch(argv, hints | kept | pointed | direct)


def base_urls_in(environment: Mapping[str, str]) -> dict[str, str]:
    return {variable: url for variable in VARIABLES if (url := environment.get(variable, "").strip())}


def _not_proxied(environment: Mapping[str, str], host: str) -> dict[str, str]:
    """Most clients send even a loopback address to `HTTP_PROXY`. They differ in the spelling they read."""
    if not any(value and name.lower() in _PROXY_VARIABLES for name, value in environment.items()):
        return {}
    changed = {}
    for name in ("no_proxy", "NO_PROXY"):
        hosts = environment.get(name) or environment.get(name.swapcase(), "")
        changed[name] = hosts if hosts == "*" else ",".join(filter(None, [hosts, host]))
    return changed
