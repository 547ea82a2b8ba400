"""The text of a policy file into a `Config`."""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from loop_guard.config import upstreams
from loop_guard.config.convert import convert, shape_of
from loop_guard.config.errors import ConfigError, nearest, quoted
from loop_guard.config.schema import Config, Policy, ToolPolicy, project_name, specific_first
from loop_guard.config.syntax import read_toml
from loop_guard.config.toml_text import line_of

__all__ = ["ConfigError", "near_project", "parse", "read_toml"]

Table = dict[str, Any]


def parse(text: str, source: str) -> Config:
    """`source` names the file in errors."""
    written = read_toml(text, source)
    try:
        return _build(written)
    except ConfigError as error:
        error.source, error.line = source, line_of(text, error.path)
        raise


def near_project(config: Config, name: str) -> str | None:
    """The project with an entry that `name`, which has none, is probably a slip for."""
    name = project_name(name)
    return None if name in config.projects else _near(name, tuple(config.projects))


@lru_cache(maxsize=64)
def _near(name: str, projects: tuple[str, ...]) -> str | None:
    """Each new run asks, and among a thousand projects the search takes a millisecond."""
    return nearest(name, projects, cutoff=0.8)


def _build(written: Table) -> Config:
    built_in = upstreams.built_in()
    own_upstreams = written.get("upstreams", {})
    if isinstance(own_upstreams, dict):
        for name, table in own_upstreams.items():
            if name in built_in and isinstance(table, dict):
                table.setdefault("url", built_in[name].url)
    config: Config = convert(written, shape_of(Config))
    own = {name: upstreams.complete(name, it, own_upstreams[name]) for name, it in config.upstreams.items()}
    return replace(
        config,
        upstreams=built_in | own,
        defaults=_fold(Policy(), config.defaults, written.get("defaults", {})),
        projects=_projects(config, written.get("projects", {})),
    )


def _projects(config: Config, written: Table) -> dict[str, Policy]:
    spellings: dict[str, str] = {}
    for given in config.projects:
        first = spellings.setdefault(project_name(given), given)
        if first != given:
            problem = f"the same project as {quoted(first)}, since letter case does not matter. Merge the two"
            raise ConfigError(problem, ("projects", given))
    return {
        name: _fold(config.defaults, config.projects[given], written[given])
        for name, given in spellings.items()
    }


def _fold(base: Policy, own: Policy, written: Table) -> Policy:
    inherited = dict(base.tools)
    tools: list[tuple[str, ToolPolicy]] = []
    for pattern, rules in own.tools:
        keys = set(written["tools"][pattern])
        if "action" in keys:
            keys.add("arguments")  # The two make one rule.
        # A rule for some arguments leaves the inherited rule in force for the others.
        under = inherited.get(pattern) if rules.arguments else inherited.pop(pattern, None)
        tools.append((pattern, replace(under or rules, **{key: getattr(rules, key) for key in keys})))
    tools = sorted([*tools, *inherited.items()], key=lambda entry: specific_first(entry[0]))
    return replace(base, **{key: getattr(own, key) for key in written} | {"tools": tuple(tools)})
