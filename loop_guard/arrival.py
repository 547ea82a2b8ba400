"""One call, from the moment it has a run until it has ended."""

from itertools import count

from msgspec import Struct

from loop_guard.calls import Item, Message, Request, ToolCall
from loop_guard.config.schema import Policy, Upstream
from loop_guard.grouping.search import Caller
from loop_guard.history import History
from loop_guard.prices import Price
from loop_guard.records import ModelSpan, Record, SpanKind, ToolSpan
from loop_guard.runs import Agent, Run, Tip
from loop_guard.toolsets import Toolset


class Ask(Struct, kw_only=True):
    """All that a guard may know of a call. It can be rebuilt from a stored span, for a backtest."""

    agent: Agent
    at_us: int
    model: str
    new_turn: bool = False
    input_tokens: int = 0
    """An estimate, on the safe side."""


class Result(Struct, gc=False):
    """A tool's result that this request is the first to carry."""

    entry: int
    """Its place in the history."""
    index: int
    """Its place in the message's results, or `OWN_TEXT`."""
    text: str
    tool: str
    call_id: str = ""
    flagged: bool = False
    """As an error, by the client."""
    call: ToolCall | None = None
    span: ToolSpan | None = None


class Hold(Struct, gc=False):
    nusd: int = 0
    output_tokens: int = 0
    """What that money pays for."""
    output_limit: int | None = None
    """The limit to put on the request. None leaves the request as it is."""
    set_by: str = ""
    """The policy key behind that limit."""

    def has_cut(self, span: ModelSpan) -> bool:
        """Whether it was our limit that the reply ran into. Providers stop a little short of one."""
        return span.finish == "length" and 0 < (self.output_limit or 0) * 0.9 <= span.output_tokens


class Incoming(Struct, kw_only=True):
    """A call that has been read and has no run yet."""

    caller: Caller
    upstream_name: str
    upstream: Upstream
    request: Request
    """For `unread` and `unmetered`, it has a body and nothing else."""
    kind: SpanKind
    path: str = ""
    problem: str = ""
    """Why it is unread."""


class Arrival(Ask, kw_only=True):
    run: Run
    policy: Policy
    incoming: Incoming
    request: Request
    history: History
    span_id: str
    tip: Tip | None
    echo: range
    """The entries that echo the reply of `tip`. What follows them is new."""
    keys: list[bytes]
    """The whole history, also when the client sends only what is new."""
    keep: int
    """How much of it is as it was in the agent's previous step."""
    system_key: bytes
    toolset: Toolset | None
    setting: int
    credential: int
    compacted: bool = False
    aside: int = 0
    media: bool = False
    results: list[Result] = []
    edited: dict[int, Item] = {}
    """Entries as the upstream is to get them, by place."""
    saved_tokens: int = 0
    price: Price | None = None
    under_budget: bool = False
    hold: Hold | None = None
    """Set while the call is in flight."""
    facts: list[Record] = []
    """Applied to the run, and not yet written."""

    def place_of(self, entry: int) -> int:
        """Where an entry of the request stands in `keys`."""
        return entry + len(self.keys) - len(self.history.keys)

    def sent_message(self, entry: int) -> Message:
        if entry in self.edited:
            return self.request.reader.read_message(self.edited[entry])
        return self.history.message(entry)

    def sent_items(self) -> list[Item] | None:
        """None when the history goes upstream as it came."""
        return list(map(self.edited.get, count(), self.request.items)) if self.edited else None
