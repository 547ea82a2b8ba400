"""Codex takes its base URL from its own settings alone, and `-c KEY=VALUE` overrides one for a command."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxy.launch import LaunchError

_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx", "pnpm", "yarn")
_PACKAGE = re.compile(r"@openai/codex(@.*)?")


def is_codex(command: Sequence[str]) -> bool:
    program = Path(command[0]).stem
    return program == "codex" or (program in _PACKAGE_RUNNERS and any(map(_PACKAGE.fullmatch, command)))


def base_url_setting(command: Sequence[str], environment: Mapping[str, str]) -> tuple[str, str]:
    """The setting that holds the base URL of the provider in use, and the user's value for it."""
    home = Path(environment.get("CODEX_HOME") or Path(environment.get("HOME") or Path.home()) / ".codex")
    settings = _read(home / "config.toml")
    overrides = dict(map(_override, _values_of(command, "-c", "--config")))
    if profile := [(settings | overrides).get("profile"), *_values_of(command, "-p", "--profile")][-1]:
        table = f"profiles.{profile}."
        settings |= {
            key.removeprefix(table): value for key, value in settings.items() if key.startswith(table)
        }
        settings |= _read(home / f"{profile}.config.toml")
    settings |= dict(_flat(overrides))
    provider = settings.get("model_provider", "openai")
    key = "openai_base_url" if provider == "openai" else f"model_providers.{provider}.base_url"
    if "--oss" in _options(command) or (provider != "openai" and key not in settings):
        raise LaunchError(
            "Codex's provider has no base_url that loop-guard can stand in for. "
            "Give it a [model_providers] entry of its own: see docs/clients.md."
        )
    return key, str(settings.get(key, ""))


def with_setting(command: Sequence[str], key: str, url: str) -> list[str]:
    """Last among the options, where it wins over the user's own."""
    end = len(_options(command))
    return [*command[:end], "-c", f"{key}={json.dumps(url)}", *command[end:]]


def _options(command: Sequence[str]) -> Sequence[str]:
    start = next((i for i, word in enumerate(command) if _PACKAGE.fullmatch(word)), 0)
    return command[: command.index("--", start)] if "--" in command[start:] else command


def _values_of(command: Sequence[str], short: str, long: str) -> Iterator[str]:
    words = iter(_options(command))
    for word in words:
        if word in (short, long):
            yield next(words, "")
        elif word.startswith((short, f"{long}=")):
            yield word.removeprefix(long).removeprefix(short).removeprefix("=")


def _override(text: str) -> tuple[str, Any]:
    """A value that is not TOML is text."""
    key, _, value = text.partition("=")
    with suppress(tomllib.TOMLDecodeError):
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    return key.strip(), value.strip()


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(_flat(tomllib.loads(path.read_text("utf-8"))))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise LaunchError(f"Cannot read Codex's settings in {path}: {error}") from None


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
