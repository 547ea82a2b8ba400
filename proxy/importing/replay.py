"""Plays a transcript to the engine as a client that sends only what is new, so that nothing is read twice."""

from collections.abc import Sequence

from msgspec.structs import replace

from loop_guard.arrival import Arrival, Incoming
from loop_guard.budgets.ledger import PERIODS, Ledger
from loop_guard.calls import OWN_TEXT, Item, Message, Reply, Request, Usage
from loop_guard.config.schema import Config, Total, Upstream
from loop_guard.engine import Engine
from loop_guard.estimate import text_tokens
from loop_guard.grouping.search import Caller
from loop_guard.prices import PriceBook
from loop_guard.records import Event, ModelSpan, Record, RunOpened
from loop_guard.settle import Ending
from proxy.importing.transcripts import Transcript
from proxy.wire.jsontext import dump

ANY_SELLER = Upstream(url="")
"""Prices are those of the model's maker."""
_FRAME_TOKENS = 4
_IMAGE_TOKENS = 1000
_ID_CHARS = 200


def observing(config: Config, project: str) -> Config:
    """Under this, the project's guards say what they would do, and no call is refused or changed.

    What content is kept is decided when the run is stored, once its grade is known.
    """
    policy = replace(config.policy(project), mode="observe", capture="full", **dict.fromkeys(PERIODS))
    return replace(config, projects={project: policy}, total=Total())


class Replay:
    """Its engine knows no other run, so there is nothing that the transcript could be merged with."""

    def __init__(self, transcript: Transcript, caller: Caller, config: Config, prices: PriceBook, at_us: int):
        self._transcript, self._caller, self._at_us = transcript, caller, at_us
        self._records: list[Record] = []
        self._engine = Engine(config, prices, self, Ledger())
        self._messages, system = transcript.messages, transcript.system
        if not system and self._messages[0]["role"] in ("system", "developer"):
            self._messages, system = self._messages[1:], self._messages[0].get("content")
        self._request = Request(
            reader=transcript.reader(),
            body=b"",
            model=transcript.model or "",
            items=(),
            system=dump(system) if system else b"",
            tools=dump(transcript.tools) if transcript.tools else b"",
        )
        self._tokens = text_tokens(self._request.reader.read_system(self._request.system))
        self._tokens += text_tokens(bytes(self._request.tools).decode())

    def write(self, records: Sequence[Record]) -> None:
        self._records += records

    def records(self) -> list[Record]:
        new: list[Item] = []
        previous, last = "", None
        for number, message in enumerate(self._messages):
            if message["role"] == "assistant":
                reply = Reply(message=self._request.reader.read_message(dump(message)), id=str(number))
                last = self._step(self._place(new, previous), reply)
                new, previous = [], reply.id
            else:
                if not isinstance(message.get("content"), str | list | None):
                    message["content"] = dump(message["content"]).decode()
                new.append(dump(message))
        if new:
            self._end_with(self._place(new, previous))
        assert last is not None
        last.continues = False
        opened = next(record for record in self._records if isinstance(record, RunOpened))
        opened.succeeded, given = self._transcript.success, self._transcript.id
        opened.session = "" if given is None else str(given)[:_ID_CHARS]
        return self._records

    def _place(self, items: list[Item], previous: str) -> Arrival:
        request = replace(self._request, items=items, continues=previous)
        incoming = Incoming(
            caller=self._caller, upstream_name="", upstream=ANY_SELLER, request=request, kind="generate"
        )
        arrival = self._engine.place(incoming, self._at_us)
        assert isinstance(arrival, Arrival)
        return arrival

    def _end_with(self, arrival: Arrival) -> None:
        """The last step's results get their spans. What else was said is in no step, so a note has it."""
        run, history = arrival.run, arrival.history
        results = {result.entry for result in arrival.results if result.span and result.index == OWN_TEXT}
        texts = [history.message(entry).text for entry in range(len(history.keys)) if entry not in results]
        if said := "\n".join(filter(None, texts)):
            note = Event(run.trace_id, run.project, self._at_us, "note", "import", step=run.steps)
            note.message, note.excerpt = "The transcript ends with a message that got no reply.", said
            arrival.facts.append(note)
        self._engine.leave(arrival)

    def _step(self, arrival: Arrival, reply: Reply) -> ModelSpan:
        engine, history = self._engine, arrival.history
        refusal = engine.judge(arrival, self._at_us)
        assert refusal is None
        engine.begin(arrival)
        self._tokens += sum(_likely_tokens(history.message(entry)) for entry in range(len(history.keys)))
        # Usage that is not final is marked as an estimate.
        reply.usage, reply.usage_final = Usage(self._tokens, _likely_tokens(reply.message)), False
        reply.finish = "tool_calls" if reply.message.calls else "stop"
        span = engine.end(arrival, Ending(outcome="ok", duration_ms=0, reply=reply), self._at_us).span
        engine.leave(arrival)
        self._tokens += span.output_tokens
        return span


def _likely_tokens(message: Message) -> int:
    """The engine's own estimate is on the safe side, which suits a ceiling and would overstate a cost."""
    calls = [call.name + call.arguments for call in message.calls]
    text = "".join([message.text, *calls, *(result.text for result in message.results)])
    return text_tokens(text) + _FRAME_TOKENS * (1 + len(calls)) + _IMAGE_TOKENS * len(message.media)
