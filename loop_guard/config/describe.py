"""A policy in words: where each value comes from, and what an edit changed."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from loop_guard.config.edit import DEFAULTS, TOTAL, table_path
from loop_guard.config.errors import KeyPath, show_path, show_value
from loop_guard.config.schema import Config, Policy, project_name

Origin = Literal["project", "defaults", "total", "built in"]


class Setting(Struct, frozen=True):
    value: Any
    origin: Origin


def sources(config: Config, written: Mapping[str, Any], project: str) -> dict[str, Setting]:
    """Every key of a project, and the tool rules in force as `tools.NAME.KEY`."""
    if project == TOTAL:
        total = written.get("total", {})
        return {k: Setting(v, "total" if k in total else "built in") for k, v in asdict(config.total).items()}
    layers: list[tuple[Origin, Mapping[str, Any]]] = [("defaults", written.get("defaults", {}))]
    policy = config.defaults
    if project != DEFAULTS:
        layers.insert(0, ("project", written.get("projects", {}).get(table_path(project, written)[1], {})))
        policy = config.policy(project_name(project))
    settings = {
        key: Setting(value, next((origin for origin, table in layers if key in table), "built in"))
        for key, value in asdict(policy).items()
        if key != "tools"
    }
    for pattern, rules in policy.tools:
        tables = [(origin, table.get("tools", {}).get(pattern, {})) for origin, table in layers]
        for key, value in asdict(rules).items():
            origin = next((origin for origin, table in tables if key in table), None)
            if origin and (value is not None or key != "arguments"):
                settings.setdefault(f"tools.{pattern}.{key}", Setting(value, origin))
    return settings


def show_setting(path: KeyPath, value: object) -> str:
    text = show_value(path, value)
    if path[-1] == "allowed_models" and not value:
        return f"{text} ({'any' if value is None else 'no'} model)"
    return text


def describe_changes(old: Config, new: Config) -> list[str]:
    """One line for each value that differs, with no secrets. A project is not listed for a change that
    it only inherits."""
    names = sorted(old.projects.keys() | new.projects.keys())
    before, after = _values(old, names), _values(new, names)
    lines = []
    for path in before | after:
        was, now = before.get(path), after.get(path)
        shared = ("defaults", *path[2:])
        inherited = path[0] == "projects" and (was, now) == (before.get(shared), after.get(shared))
        if was != now and not inherited:
            lines.append(f"{show_path(path)}: {show_setting(path, was)} -> {show_setting(path, now)}")
    return lines


def _values(config: Config, projects: list[str]) -> dict[KeyPath, object]:
    return dict(_leaves(asdict(config) | {"projects": {name: config.policy(name) for name in projects}}, ()))


def _leaves(value: object, path: KeyPath) -> Iterator[tuple[KeyPath, object]]:
    if isinstance(value, Policy):
        value = asdict(value) | {"tools": dict(reversed(value.tools))}
    elif isinstance(value, Struct):
        value = asdict(value)
    elif isinstance(value, tuple | list) and any(isinstance(item, Struct) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    elif value != () or path[-1] == "allowed_models":  # An empty list of models allows none.
        yield path, value
