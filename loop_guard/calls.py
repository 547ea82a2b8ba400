"""A model call in neutral terms: what every wire format is read into.

All text here is valid Unicode: a reader puts U+FFFD in the place of a lone surrogate.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol

from msgspec import Raw, Struct

Item = Raw | bytes
"""One entry of a request's history, not yet decoded."""


class Entries(Sequence[bytes]):
    """A history as places in its body, with what was worked out of it when a request last began so."""

    __slots__ = ("body", "digests", "in_place", "keys", "places")

    def __init__(self, body: bytes, places: list[slice], digests: list[bytes], keys: list[bytes]) -> None:
        self.body, self.places = body, places
        self.in_place = False
        """The places are certainly in the history, and not in another field that has the same bytes."""
        self.digests, self.keys = digests, keys
        """For the first entries. `history.Recogniser` adds the rest."""

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.body.__getitem__, self.places)

    def __getitem__(self, index: Any) -> Any:
        place = self.places[index]
        return self.body[place] if type(place) is slice else list(map(self.body.__getitem__, place))


Role = Literal["system", "user", "assistant", "tool", "summary", "reasoning", "other"]
"""`summary` is a provider's compaction of earlier history. `reasoning` is an entry with nothing but
thinking. `other` is an entry that says nothing in the conversation, such as a list of tools."""

CallKind = Literal["generate", "embed", "compact"]
Finish = Literal["", "stop", "tool_calls", "length", "filtered", "pending", "error"]
CacheWrite = Literal["", "5m", "1h"]


class ToolCall(Struct, omit_defaults=True, gc=False):
    name: str
    arguments: str
    """JSON text, or the plain input of a free-form tool."""
    id: str = ""
    group: str = ""
    """The namespace, toolset or server that the tool belongs to."""

    @property
    def full_name(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name

    @property
    def names(self) -> tuple[str, ...]:
        """All that a policy can know the tool by."""
        return (self.full_name, self.group, self.name) if self.group else (self.name,)


class ToolResult(Struct, omit_defaults=True, gc=False):
    text: str
    """Every text part in order, joined with nothing. A structured result is its JSON text."""
    call_id: str = ""
    name: str = ""
    is_error: bool = False
    """The client's own flag."""


class Media(Struct, omit_defaults=True, dict=True):
    kind: Literal["image", "audio", "video", "file"]
    size_bytes: int
    """What it takes up in the request body; 0 when it is sent by reference."""
    digest: str

    text_sample = b""
    """Of an inline file that is text, for the estimate. It is no field, so it is never stored."""


class Message(Struct, omit_defaults=True, gc=False):
    """Equal for entries that differ only in spelling: cache marks, nulls, a string or a list of
    text parts, thinking blocks, key order. This is also the form in which content is stored."""

    role: Role
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    """Only those that the client is to run, not the provider's own tools."""
    results: tuple[ToolResult, ...] = ()
    media: tuple[Media, ...] = ()
    """Those inside tool results too."""
    ref: str = ""
    """Set when the entry stands for an earlier reply's item: a reference to it, or a compaction.
    With role `other`, the id of a call that the provider ran, whose output follows like a result."""


class ToolSpec(Struct, omit_defaults=True):
    name: str
    description: str = ""
    schema: dict[str, Any] | None = None
    """Standard JSON Schema for the arguments."""
    group: str = ""

    @property
    def full_name(self) -> str:
        return f"{self.group}.{self.name}" if self.group else self.name


class Splice(Struct, frozen=True, gc=False):
    """Characters `start` to `end` of a text give way to `note`."""

    start: int
    end: int
    note: str


OWN_TEXT = -1
"""In place of a result's index: the message's own text, which is where a text agent puts a result."""


class Reader(Protocol):
    """The parts of a wire format that the domain calls, and only for what it has not seen before.

    None of them raises on an entry of an unexpected shape: that reads as role `other`.
    """

    name: str

    def __hash__(self) -> int: ...

    def read_message(self, item: Item) -> Message: ...

    def read_system(self, system: Item) -> str: ...

    def read_tools(self, tools: Item) -> list[ToolSpec]: ...

    def tools_in_prompt(self, tools: Item, body: bytes = b"") -> Item:
        """The same list, less definitions that are loaded on demand and that `body` has not loaded."""

    def has_unlisted_tools(self, tools: Item) -> bool:
        """The list offers a family of tools for the client to run, whose names only the provider knows."""

    def read_hosted(self, request: "Request") -> "Hosted":
        """Depends on nothing but the request's tools and model."""

    def edit_item(self, item: Item, splices: Mapping[int, Sequence[Splice]]) -> bytes:
        """The entry with its results edited. Keys are indexes into `Message.results`, or `OWN_TEXT`.
        The splices of one text are in order, do not overlap, and count in the text as it was read."""


class Request(Struct, kw_only=True):
    reader: Reader
    body: bytes
    model: str
    items: Sequence[Item]
    system: Item = b""
    """Instructions that stand outside the history."""
    tools: Item = b""
    kind: CallKind = "generate"
    stream: bool = False
    output_limit: int | None = None
    thinking_budget: int = 0
    """Set when the API wants the output limit to be above it."""
    least_output_limit: int = 1
    """The lowest limit that the API would take for this request."""
    choices: int = 1
    continues: str = ""
    """The id of the reply that this request goes on from; `items` then holds only what is new."""
    resumes: str = ""
    """One of the `refs` of a reply that the model is to go on writing; `items` is as it was then."""
    conversation: str = ""
    """The id of a history that the provider keeps; `items` then holds only what is new."""
    service_tier: str = ""
    regional: bool = False
    """It is to be served in one region, which costs more."""
    discounted: bool = False
    """It asks for a discount whose size we do not know."""
    fallbacks: tuple[tuple[str, str], ...] = ()
    """Model ("" for the provider's choice) and service tier of each attempt that may follow a refusal."""
    most_tool_uses: int = 0
    """The request's cap on the uses of the provider's tools, if it has one."""
    cache_write: CacheWrite = ""
    """The dearest kind of cache write that the request asks for. OpenAI's twelve hours count as `1h`."""
    lacks_usage: bool = False
    """A stream that reports no usage unless we ask for it."""
    background: bool = False
    """The provider works on it alone, and a later request fetches the reply."""


class Usage(Struct, gc=False):
    input_tokens: int = 0
    """Cache reads and writes included."""
    output_tokens: int = 0
    """Reasoning included."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """One-hour writes included."""
    cache_write_1h_tokens: int = 0
    """Or OpenAI's twelve-hour writes."""
    reasoning_tokens: int = 0
    extras: dict[str, int] | None = None
    """Kinds of token that can have a rate of their own, under genai-prices' names: audio, images, video."""


class Advisor(Struct):
    """Another model, which reads the history each time that it is asked."""

    model: str
    uses: int
    output_limit: int | None
    cache_write: CacheWrite
    """Its own setting. The request's cache marks do not apply to it."""


class Hosted(Struct):
    """The tools in a request that the provider runs, and bills for."""

    uses: dict[str, int] = {}
    """By a fee's unit: the tool's own cap on its uses or else one, or a container's size."""
    advisors: list[Advisor] = []
    image: Usage | None = None
    """That of one image."""
    image_model: str = ""
    free_code: bool = False
    """Code execution comes free with another of the tools."""

    @property
    def is_billed(self) -> bool:
        return bool(self.uses or self.advisors or self.image)


class Reply(Struct, kw_only=True):
    message: Message
    id: str = ""
    model: str = ""
    reasoning: str = ""
    refs: tuple[str, ...] = ()
    """Ids by which a later request can name this reply or a part of it."""
    finish: Finish = ""
    """Empty when the reply broke off. `pending` is a background job that is billed later."""
    finish_reason: str = ""
    """In the provider's own word."""
    error: str = ""
    usage: Usage | None = None
    """The total, over all of `parts`. None when the provider reported none."""
    usage_final: bool = True
    """False when a stream broke off after an early count: the input is exact, the output is not."""
    parts: tuple[tuple[str, Usage], ...] = ()
    """Model ("" for the reply's own) and usage of each pass, when the provider billed several."""
    service_tier: str = ""
    regional: bool = False
    tool_uses: dict[str, int] | None = None
    """Of the provider's own tools, by a fee's unit."""
    containers: tuple[str, ...] = ()
    """Ids of those that ran code."""
    image_passes: tuple[tuple[str, Usage], ...] = ()
    """Model ("" for the tool's own) and usage of what drew images. It is no part of `usage`."""
    cost_unsure: bool = False
    """The reply does not tell all that is billed, or some of what it tells may not be."""
    reported_cost_usd: float | None = None
