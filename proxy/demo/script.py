"""What a demo's agent and model are to do."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

LARGE, SMALL = "demo-large", "demo-small"


@dataclass(frozen=True)
class Use:
    """A tool call, and its result. With a script as its result, a sub-agent runs and gives its answer."""

    tool: str
    arguments: Mapping[str, object]
    result: "str | Script"
    takes_ms: int = 8


class Step:
    """One reply. The last of a script uses no tool."""

    def __init__(self, says: str, *uses: Use, thinking_tokens: int = 0, new_rule: str = "") -> None:
        self.says, self.uses, self.thinking_tokens = says, uses, thinking_tokens
        self.new_rule = new_rule
        """The agent adds this to its instructions afterwards, and so loses its prompt cache."""


@dataclass(frozen=True, kw_only=True)
class Script:
    task: str
    instructions: str
    tools: Mapping[str, Sequence[str]]
    """By name: the arguments, all of them text and required."""
    steps: Sequence[Step]
    model: str = LARGE

    def with_sub_agents(self) -> Iterator["Script"]:
        yield self
        for use in (use for step in self.steps for use in step.uses):
            if isinstance(use.result, Script):
                yield from use.result.with_sub_agents()


@dataclass(frozen=True)
class Scene:
    name: str
    project: str
    script: Script
