"""What the policy file can say, after `[defaults]` has been folded into each project.

The parser follows these types, so a new key or table needs only a field here and a row in the docs.
Numbers are finite and not negative; `Meta` adds other bounds. A rule over several keys is a
`__post_init__` that raises ValueError. `errors.SECRET_KEY` says which keys' values are never shown.
"""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args
from unicodedata import normalize

from msgspec import Meta, Struct, field

ToolLabel = Literal["private", "untrusted", "outbound"]
AlertEvent = Literal[
    "run.stopped", "approval.waiting", "budget.warning", "budget.used_up", "recording.failing"
]
Usd = Annotated[float, Meta(le=1_000_000_000)]
Positive = Annotated[int, Meta(ge=1)]
Zone = Annotated[str, Meta(extra={"format": "zone"})]
Regex = Annotated[str, Meta(extra={"format": "regex"})]
Host = Annotated[str, Meta(extra={"format": "host"})]
HttpUrl = Annotated[str, Meta(extra={"format": "http_url"})]
BaseUrl = Annotated[str, Meta(extra={"format": "base_url"})]


class ToolPolicy(Struct, frozen=True, kw_only=True):
    action: Literal["allow", "approve", "deny"] | None = None
    arguments: Regex | None = None
    """A regular expression: `action` applies only to calls whose arguments match it."""
    labels: tuple[ToolLabel, ...] = ()
    max_result_chars: Positive | None = None
    polls: bool | None = None

    def __post_init__(self) -> None:
        if self.arguments is not None and self.action is None:
            raise ValueError("arguments needs an action beside it")


class Policy(Struct, frozen=True, kw_only=True, cache_hash=True):
    run_budget_usd: Usd | None = None
    hourly_budget_usd: Usd | None = None
    daily_budget_usd: Usd | None = None
    monthly_budget_usd: Usd | None = None
    timezone: Zone = "UTC"
    max_run_tokens: int | None = None
    max_run_seconds: float | None = None
    max_steps: int | None = None
    max_turn_steps: int | None = 500
    no_progress: Literal["stop", "nudge", "warn", "off"] = "stop"
    no_progress_rule: Literal["score", "strict"] = "score"
    max_tool_failures: Positive | None = None
    max_tool_result_chars: Positive | None = None
    oversized_result_chars: Positive = 100_000
    max_output_tokens: Positive | None = None
    max_response_bytes: Positive = 64 << 20
    allowed_models: tuple[str, ...] | None = None
    """Names or globs."""
    allow_unmetered: tuple[str, ...] = ()
    """Paths that pass under a money budget although we cannot price them, by a part of the path
    (`images`, `audio/speech`)."""
    approval_timeout_seconds: Annotated[float, Meta(le=7 * 86_400)] = 600
    mode: Literal["enforce", "observe"] = "enforce"
    capture: Literal["full", "sampled", "metadata"] = "full"
    sample_rate: Annotated[float, Meta(le=1)] = 0.01
    mask_secrets: bool = True
    mask_patterns: tuple[Regex, ...] = ()
    tools: tuple[tuple[str, ToolPolicy], ...] = ()
    """Name or glob, and its rules: exact names first, then longer globs before shorter ones. A name
    comes twice when the project's rule covers only some arguments and `[defaults]` covers the rest."""

    def rules_for(self, tool: str) -> list[ToolPolicy]:
        return [rules for pattern, rules in self.tools if fnmatchcase(tool, pattern)]

    def result_limit(self, tool: str) -> int | None:
        for rules in self.rules_for(tool) if self.tools else ():
            if rules.max_result_chars is not None:
                return rules.max_result_chars
        return self.max_tool_result_chars

    def polls(self, tool: str) -> bool:
        for rules in self.rules_for(tool) if self.tools else ():
            if rules.polls is not None:
                return rules.polls
        return False


class Total(Struct, frozen=True, kw_only=True, cache_hash=True):
    """`[total]`: ceilings over all projects together."""

    hourly_budget_usd: Usd | None = None
    daily_budget_usd: Usd | None = None
    monthly_budget_usd: Usd | None = None
    timezone: Zone = "UTC"


class Upstream(Struct, frozen=True, kw_only=True, cache_hash=True):
    url: BaseUrl
    """With no slash at the end."""
    provider: str = ""
    """Whose price list applies."""
    free: bool = False
    limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """Where an output limit of ours goes in a Chat Completions request that has none."""
    key_env: str = ""
    """The environment variable with the provider's key, which takes the place of a project key."""
    key_header: str = ""
    key_allow_paths: tuple[str, ...] = ()
    """What a project key may call beyond model calls and look-ups, as globs: `POST /v1/images/*`."""
    key_allow_headers: tuple[str, ...] = ()
    key_allow_query: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _check_variable("key_env", self.key_env)
        if not re.fullmatch(r"[A-Za-z0-9-]*", self.key_header):
            raise ValueError("key_header must be the name of a header")
        if not all(re.fullmatch(r"([A-Z]+|\*) /\S*", entry) for entry in self.key_allow_paths):
            raise ValueError('each of key_allow_paths is a method and a path, such as "POST /v1/images/*"')


class Rates(Struct, frozen=True, kw_only=True):
    """USD per million tokens."""

    input: Usd
    output: Usd
    cache_read: Usd | None = None
    cache_write: Usd | None = None
    cache_write_1h: Usd | None = None


class LongContextRates(Rates, frozen=True, kw_only=True):
    above_input_tokens: int


class TieredRates(Rates, frozen=True, kw_only=True):
    tiers: tuple[LongContextRates, ...] = ()


class PriceOverride(TieredRates, frozen=True, kw_only=True):
    service_tiers: dict[str, TieredRates] = field(default_factory=dict)


class Retention(Struct, frozen=True, kw_only=True):
    """`[retention]`: what the store lets go of. Days count from a run's last activity."""

    content_days: Annotated[float, Meta(gt=0)] | None = None
    max_content_mb: Positive | None = None
    span_days: Annotated[float, Meta(gt=0)] | None = None
    max_spans: Positive | None = None
    run_days: Annotated[float, Meta(gt=0)] | None = None


class Otlp(Struct, frozen=True, kw_only=True):
    """`[otlp]`: where runs are exported. With no `endpoint`, the `OTEL_*` variables decide."""

    endpoint: HttpUrl | None = None
    protocol: Literal["http/protobuf", "grpc"] | None = None
    headers: dict[str, str] = field(default_factory=dict)
    content: bool | None = None
    export: bool = True


class Transcripts(Struct, frozen=True, kw_only=True):
    """`[transcripts]`: where copies of kept runs go."""

    to: str = ""
    """A folder, or `s3://BUCKET[/PREFIX]`."""
    endpoint: BaseUrl | None = None
    region: str = ""
    instance_role: bool = False

    def __post_init__(self) -> None:
        if self.to and not re.match(r"s3://[\w.-]+(/|$)|~?[/\\]|[A-Za-z]:[/\\]", self.to):
            raise ValueError("to must be a folder's full path, or s3://BUCKET[/PREFIX]")


class Webhook(Struct, frozen=True, kw_only=True):
    """`[alerts.NAME]`. A key that ends in `_env` names an environment variable."""

    url: HttpUrl | None = None
    url_env: str = ""
    format: Literal["json", "slack"] = "json"
    secret_env: str = ""
    events: tuple[AlertEvent, ...] = get_args(AlertEvent)
    projects: tuple[str, ...] = ("*",)
    """Names or globs."""
    dashboard_url: BaseUrl | None = None
    """Where the alert's readers reach the dashboard."""

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.url_env):
            raise ValueError("needs either url or url_env")
        for key in ("url_env", "secret_env"):
            _check_variable(key, getattr(self, key))

    def covers(self, project: str) -> bool:
        return any(fnmatchcase(project, project_name(pattern)) for pattern in self.projects)


class Dashboard(Struct, frozen=True, kw_only=True):
    allowed_hosts: tuple[Host, ...] = ()
    """Names that the dashboard answers to, beside `localhost` and IP addresses."""


class Port(Struct, frozen=True, kw_only=True):
    """`[proxy]`: who may call the proxy's port."""

    require_key: bool | None = None
    """Unless it is set: only when the port is not on loopback."""
    allowed_origins: tuple[str, ...] = ()
    allowed_hosts: tuple[Host, ...] = ()


class Cluster(Struct, frozen=True, kw_only=True):
    """`[cluster]`: the Redis through which several proxies act as one. It is read when a server starts."""

    redis_url: str = ""
    lease_seconds: Annotated[float, Meta(ge=0.5, le=600)] = 15
    """A proxy that is silent for this long is taken for dead."""


class Config(Struct, frozen=True, kw_only=True):
    upstreams: dict[str, Upstream] = field(default_factory=dict)
    """The built-in ones too."""
    prices: dict[str, PriceOverride] = field(default_factory=dict)
    """By model name or glob."""
    defaults: Policy = Policy()
    projects: dict[str, Policy] = field(default_factory=dict)
    """By `project_name`."""
    total: Total = Total()
    proxy: Port = Port()
    dashboard: Dashboard = Dashboard()
    retention: Retention = Retention()
    transcripts: Transcripts = Transcripts()
    alerts: dict[str, Webhook] = field(default_factory=dict)
    otlp: Otlp = field(default_factory=Otlp)
    cluster: Cluster = Cluster()

    def policy(self, project: str) -> Policy:
        return self.projects.get(project, self.defaults)


def _check_variable(key: str, name: str) -> None:
    if not re.fullmatch(r"[A-Z0-9_]*", name):
        raise ValueError(f"{key} must be the name of an environment variable, in capitals")


def project_name(given: str) -> str:
    """Letter case and the spelling of accents do not matter."""
    name = given.strip()
    return (name if name.isascii() else normalize("NFC", name)).casefold() or "default"


def specific_first(pattern: str) -> tuple[bool, int]:
    """A sort key: exact names, then longer globs before shorter ones."""
    return any(mark in pattern for mark in "*?["), -len(pattern)
