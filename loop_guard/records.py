"""The facts that make up a run. Each is written once, to the journal and from there to the store.

Records are encoded by position, and a journal can outlive an upgrade: add a field only at the end,
with a default. A content key is 16 bytes. Fields that can hold users' text are `Content.body`,
`title`, `error`, `excerpt` and `arguments_excerpt`; no other field may.
"""

from typing import Literal

from msgspec import Struct

KEY_BYTES = 16

GroupedBy = Literal["id", "session", "history", "traceparent", "import"]
AgentKind = Literal["main", "sub", "handoff", "side", "separate"]
"""`side` is a client's own errand (a title, routing). `separate` is another conversation in the run."""

SpanKind = Literal["generate", "embed", "compact", "unread", "unmetered"]
"""The first three are model spans. `unread` is a model call whose body we could not read; it is a
model span too. `unmetered` is any other path: never a step, and of unknown cost."""

Outcome = Literal["ok", "error", "aborted", "cut_off", "crashed"]
"""`aborted`: the client hung up. `cut_off`: a guard or a person ended it. `crashed`: we died first."""

CostSource = Literal["", "list", "override", "reported", "free"]
Validation = Literal["unchecked", "valid", "invalid", "unknown_tool"]
EventKind = Literal["stop", "would_stop", "nudge", "limited", "resume", "wait", "approve", "deny", "note"]
"""`would_stop` is a stop that `mode = "observe"` or `"warn"` let pass. `limited` is a reply that ran
into our output limit. `wait` is a reply held for approval, until `approve` or `deny`."""


class Fact(Struct, array_like=True, tag=True, gc=False):
    trace_id: str
    project: str
    at_us: int
    """For a span, its start. Spend counts toward the hour, day and month of this time."""


class RunOpened(Fact):
    title: str = ""
    grouped_by: GroupedBy = "history"
    client: str = ""
    """The user agent."""
    parent_span_id: str = ""
    """From `traceparent`."""
    linked_trace_id: str = ""
    """The `traceparent` trace, when another run already has that id."""
    session: str = ""
    """The id that the client gave the run, if any."""
    succeeded: bool | None = None
    """An imported transcript's own grade."""


class AgentStarted(Fact):
    agent: int = 0
    """Unique in the run. The first is 0."""
    kind: AgentKind = "main"
    name: str = ""
    parent_agent: int | None = None
    parent_span_id: str = ""
    """The tool span that started it."""
    client_id: str = ""
    """What the client's headers call it, when they also give it a `name` that people can read."""
    title: str = ""
    """The run's title, on a main agent that was not the first to call."""


class CallStarted(Fact):
    """A call on its way upstream. If no `ModelSpan` with its id follows, we died with it in flight, and
    the store writes one at the next start: `crashed`, estimated, with these figures."""

    span_id: str = ""
    agent: int = 0
    model: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost_nusd: int | None = None


class AskedCall(Struct, array_like=True, gc=False):
    """A tool call in a reply. The `ToolSpan` that pairs it with its result takes its `span_id`."""

    span_id: str
    name: str
    call_id: str = ""
    validation: Validation = "unchecked"


class ModelSpan(Fact):
    span_id: str = ""
    agent: int = 0
    step: int = 0
    """Counts answered calls in the run, from 1. Zero for a call that is no step."""
    turn: int = 0
    new_turn: bool = False
    """A person spoke since this agent's last step."""
    compacted: bool = False
    """The history was replaced by a summary since this agent's last step."""
    kind: SpanKind = "generate"
    api: str = ""
    upstream: str = ""
    path: str = ""
    """With no query. Only for `unread` and `unmetered`."""
    model: str = ""
    stream: bool = False
    duration_ms: float = 0.0
    first_token_ms: float | None = None
    status: int = 0
    outcome: Outcome = "ok"
    finish: str = ""
    """`calls.Finish`."""
    finish_reason: str = ""
    error: str = ""
    continues: bool = False
    """The agent is expected to call again: the reply asks for a tool, structured or in text."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    usage_estimated: bool = False
    """The tokens are an estimate, or the cost is: a rate, or the use of a provider's tool, is not known."""
    cost_nusd: int | None = None
    """None is unknown. Otherwise the four parts below, and the rest is provider-side tools and fees."""
    input_nusd: int = 0
    cache_read_nusd: int = 0
    cache_write_nusd: int = 0
    output_nusd: int = 0
    cost_source: CostSource = ""
    output_limit: int | None = None
    """The limit that we set, if we did."""
    saved_tokens: int = 0
    """Input that cuts kept out of this call; an estimate, as is its price."""
    saved_nusd: int = 0

    calls: tuple[AskedCall, ...] = ()
    prompt_keep: int = 0
    """The history is the first `prompt_keep` messages of this agent's previous step's history, then
    `prompt_added`. Only a span with a step changes what "previous" means."""
    prompt_added: bytes = b""
    """Content keys, end to end."""
    system_key: bytes = b""
    tools_key: bytes = b""
    """Of a message with role `other`, whose text is a JSON list of `calls.ToolSpec`."""
    reply_key: bytes = b""
    reasoning_key: bytes = b""
    links: tuple[int, ...] = ()
    """Signed 64-bit hashes by which a later call finds this run."""
    resume_state: bytes = b""
    """Opaque to the store: what else the domain needs to go on from this step."""
    reply_id: str = ""
    """The provider's id of the reply, if it is one that no other reply can have."""
    traceparent: str = ""
    """`TRACE-SPAN`, from the call's header of that name."""
    asked_model: str = ""
    """The request's model, when the reply names another."""
    asked_tokens: int = 0
    """The estimate of the input by which the call was judged."""


class ToolSpan(Fact):
    """A tool call and its result. It starts when the reply ended and ends with the next request."""

    span_id: str = ""
    agent: int = 0
    step: int = 0
    """The step that asked for it."""
    siblings: int = 1
    """How many results that step got, this one included."""
    name: str = ""
    call_id: str = ""
    in_text: bool = False
    duration_ms: float = 0.0
    validation: Validation = "unchecked"
    failed: bool = False
    """Flagged by the client, or plain from the result."""
    result_chars: int = 0
    sent_chars: int = 0
    """Less than `result_chars` when it was cut."""
    result_tokens: int = 0
    """An estimate, of what was sent."""
    repeats_step: int = 0
    """The earlier step that had this result already. Zero when the result is new."""
    arguments_excerpt: str = ""
    call_key: bytes = b""
    """The message that holds the call, at `call_index` in its `calls` (or in its text)."""
    call_index: int = 0
    result_key: bytes = b""
    """The message that holds the whole result, at `result_index`, or -1 for its own text."""
    result_index: int = 0
    mark: bytes = b""
    """Opaque to the store: hashes from which progress is judged, with no content."""


class Content(Fact):
    """A `calls.Message` as JSON. It can be written more than once; the store keeps one per key."""

    key: bytes = b""
    body: bytes = b""


class Edit(Fact):
    """A change to a tool result, repeated on every later call that carries it."""

    result_id: int = 0
    """A signed 64-bit hash of the result's call id and text."""
    occurrence: int = 0
    """Which of the history's equal results, from 0."""
    start: int = 0
    end: int = 0
    note: str = ""
    removed_tokens: int = 0
    family: int | None = None
    """A nudge is for one conversation: that of this agent, its handoffs and its sub-agents."""


class Event(Fact):
    """What a guard or a person did to a run."""

    kind: EventKind = "note"
    rule: str = ""
    """The policy key, or `human`."""
    agent: int = 0
    step: int = 0
    """The run's steps so far."""
    message: str = ""
    """The cause, with its figures, as whole sentences."""
    subject: str = ""
    """The tool or the model concerned."""
    excerpt: str = ""
    steps: tuple[int, ...] = ()
    """Evidence: the steps at fault, and below what they cost."""
    cost_nusd: int | None = None
    needed_nusd: int = 0
    """On a budget's stop: the least that the refused call needed."""
    granted_nusd: int = 0
    granted_steps: int = 0
    ref: str = ""
    """Ties `approve` and `deny` to their `wait`."""


class Finding(Fact):
    """Readers fold the findings of a run that share rule and subject: first step, count, total cost."""

    rule: str = ""
    step: int = 0
    subject: str = ""
    message: str = ""
    fix: str = ""
    excerpt: str = ""
    cost_nusd: int | None = None
    times: int = 1
    """The occurrences that this record stands for. Zero when it only adds to the cost of an earlier one."""


class Audit(Fact):
    """A person's act. `trace_id` and `project` are empty when it is wider than a run or a project."""

    action: str = ""
    via: str = ""
    """`dashboard`, `cli`, `api` or `file`; `timeout` for an approval that nobody gave."""
    detail: str = ""


class ReportedSpan(Fact):
    """A span that an agent's own instrumentation sent. It counts toward no budget and no guard."""

    span_id: str = ""
    source_trace_id: str = ""
    """Its own trace, which is not always the run's."""
    parent_span_id: str = ""
    name: str = ""
    service: str = ""
    operation: Literal["model", "tool", "agent", "other"] = "other"
    duration_ms: float = 0.0
    failed: bool = False
    attributes: str = "{}"
    """A JSON object of those that hold no users' text."""
    text_key: bytes = b""
    """Of a message whose results are the other attributes, by name. No other run shares it."""
    counted: bool = False
    """Its usage is in the run's totals. The store clears this when the call has another account."""
    model: str = ""
    reply_id: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    usage_estimated: bool = False
    cost_nusd: int | None = None
    input_nusd: int = 0
    cache_read_nusd: int = 0
    cache_write_nusd: int = 0
    output_nusd: int = 0


class Pruned(Fact):
    """Ends the records of a run that retention has cut, with what the others no longer add up to.
    It is made from the run's summary when the run is read, and has no table."""

    duration_ms: float = 0.0
    client: str = ""
    state: str = ""
    stop_reason: str | None = None
    models: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    totals: dict[str, int] = {}
    """Of the whole run, by their names in the summary. An unknown cost is left out."""


class Delivered(Fact):
    """Ends a group that a cluster's hub took from Redis, so that the two are stored together or not at all.
    It belongs to no run, and the store keeps only the latest."""

    mark: str = ""
    """Opaque to the store: what has been taken so far."""
    alone: bool = False
    """The store has since been served with no cluster."""


Record = (
    RunOpened
    | AgentStarted
    | CallStarted
    | ModelSpan
    | ToolSpan
    | Content
    | Edit
    | Event
    | Finding
    | Audit
    | ReportedSpan
    | Pruned
    | Delivered
)
