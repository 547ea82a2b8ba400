"""What the pipeline asks of a wire format."""

from collections.abc import Sequence
from typing import Literal, Protocol

from msgspec import Struct

from loop_guard.calls import Item, Reader, Reply, Request


class UnreadableError(Exception):
    """A request body that is not what its path says. The message names the cause and holds no content."""


class Changes(Struct, kw_only=True):
    """All that we ever change in a request. What is not named keeps the client's bytes."""

    items: Sequence[Item] | None = None
    output_limit: int | None = None
    """Goes where the client put its own. A thinking budget that would not fit under it is lowered."""
    limit_field: str = "max_tokens"
    """Where the limit goes when the client set none and the API has two fields for it."""
    ask_for_usage: bool = False


class StreamReader(Protocol):
    """Watches one streamed reply. The result is the same however the bytes are split."""

    started: bool
    """The first token of output has come."""
    done: bool
    """The event that ends the reply has come, so a client may now take it as whole."""

    def feed(self, chunk: bytes) -> bytes:
        """Returns what to send on: `chunk` itself, unless a usage chunk that we asked for is removed.

        Raises `encoding.TooLargeError` for an event over `framing.MAX_EVENT_BYTES`.
        """

    def flush(self) -> bytes:
        """At the end of the stream: whatever `feed` still held back."""

    def reply(self) -> Reply:
        """The reply as far as it has come."""


class Wire(Reader, Protocol):
    def read_request(self, body: bytes, path: str) -> Request:
        """Splits the history without decoding it. `path` has no query. Raises `UnreadableError`."""

    def gist(self, entries: bytes) -> object:
        """All that `read_request` takes from these entries for its other fields. None for most."""

    def read_reply(self, body: bytes) -> Reply:
        """A whole reply, or an error body of any status. Never raises: a body that makes no sense is a
        reply with no usage."""

    def open_stream(self, hide_usage: bool) -> StreamReader:
        """Tells the framing from the bytes: server-sent events, a JSON array, or a plain JSON reply."""

    def rewrite(self, request: Request, changes: Changes) -> bytes: ...

    def error_body(self, status: int, code: str, message: str) -> bytes:
        """An error in the provider's own shape."""

    def error_event(self, status: int, code: str, message: str) -> bytes:
        """The same, for a stream of server-sent events that has begun."""

    def heartbeat(self, request: Request, first: bool, reply_id: str = "") -> bytes:
        """Bytes that keep a stream of server-sent events alive, and that every client ignores.

        `reply_id` is the id of the reply that is being held, once it is known. `first` is true up to and
        including the first heartbeat that has it, unless the reply's own first event was sent on.
        """


class Endpoint(Struct, frozen=True):
    """What a method and a path mean."""

    wire: Wire
    """For a path that is no model call, the best guess at whose error shape the client expects."""
    use: Literal["model", "retrieve", "free", "unmetered"]
    """`retrieve` fetches or cancels a reply made earlier, which is where a background job reports its
    usage. `free` is never billed: token counts, model lists, look-ups. `unmetered` may be billed."""
