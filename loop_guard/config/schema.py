"""What the policy file can say, after `[defaults]` has been folded into each project."""

from fnmatch import fnmatchcase
from typing import Literal
from unicodedata import normalize

from msgspec import Struct, field

ToolLabel = Literal["private", "untrusted", "outbound"]


class ToolPolicy(Struct, frozen=True, kw_only=True):
    action: Literal["allow", "approve", "deny"] | None = None
    arguments: str | None = None
    """A regular expression: `action` applies only to calls whose arguments match it."""
    labels: tuple[ToolLabel, ...] = ()
    max_result_chars: int | None = None
    polls: bool | None = None


class Policy(Struct, frozen=True, kw_only=True):
    run_budget_usd: float | None = None
    hourly_budget_usd: float | None = None
    daily_budget_usd: float | None = None
    monthly_budget_usd: float | None = None
    timezone: str = "UTC"
    max_run_tokens: int | None = None
    max_run_seconds: float | None = None
    max_steps: int | None = None
    max_turn_steps: int | None = 500
    no_progress: Literal["stop", "nudge", "warn", "off"] = "stop"
    no_progress_rule: Literal["score", "strict"] = "score"
    max_tool_failures: int | None = None
    max_tool_result_chars: int | None = None
    max_output_tokens: int | None = None
    max_response_bytes: int = 64 << 20
    allowed_models: tuple[str, ...] | None = None
    """Names or globs."""
    allow_unmetered: tuple[str, ...] = ()
    """Paths that pass under a money budget although we cannot price them, by a part of the path
    (`images`, `audio/speech`)."""
    approval_timeout_seconds: float = 600
    mode: Literal["enforce", "observe"] = "enforce"
    capture: Literal["full", "sampled", "metadata"] = "full"
    tools: tuple[tuple[str, ToolPolicy], ...] = ()
    """Name or glob, and its rules: exact names first, then longer globs before shorter ones."""

    def rules_for(self, tool: str) -> list[ToolPolicy]:
        return [rules for pattern, rules in self.tools if fnmatchcase(tool, pattern)]

    def result_limit(self, tool: str) -> int | None:
        limits = (r.max_result_chars for r in self.rules_for(tool) if r.max_result_chars is not None)
        return next(limits, self.max_tool_result_chars) if self.tools else self.max_tool_result_chars

    def polls(self, tool: str) -> bool:
        return bool(self.tools) and next(
            (r.polls for r in self.rules_for(tool) if r.polls is not None), False
        )


class Total(Struct, frozen=True, kw_only=True):
    """`[total]`: ceilings over all projects together."""

    hourly_budget_usd: float | None = None
    daily_budget_usd: float | None = None
    monthly_budget_usd: float | None = None
    timezone: str = "UTC"


class Upstream(Struct, frozen=True, kw_only=True):
    url: str
    """With no slash at the end."""
    provider: str = ""
    """Whose price list applies."""
    free: bool = False
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """Where an output limit of ours goes in a Chat Completions request that has none."""


class Rates(Struct, frozen=True, kw_only=True):
    """USD per million tokens."""

    input: float
    output: float = 0
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None


class LongContextRates(Rates, frozen=True, kw_only=True):
    above_input_tokens: int


class PriceOverride(Rates, frozen=True, kw_only=True):
    tiers: tuple[LongContextRates, ...] = ()
    service_tiers: dict[str, Rates] = field(default_factory=dict)


class Config(Struct, frozen=True, kw_only=True):
    upstreams: dict[str, Upstream] = field(default_factory=dict)
    """The built-in ones too."""
    prices: dict[str, PriceOverride] = field(default_factory=dict)
    """By model name or glob."""
    defaults: Policy = Policy()
    projects: dict[str, Policy] = field(default_factory=dict)
    """By `project_name`."""
    total: Total = Total()

    def policy(self, project: str) -> Policy:
        return self.projects.get(project, self.defaults)


def project_name(given: str) -> str:
    """Letter case and the spelling of accents do not matter."""
    name = given.strip()
    return (name if name.isascii() else normalize("NFC", name)).casefold() or "default"
