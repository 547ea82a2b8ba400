"""Embeddings, in OpenAI's shape and in Google's. The vectors are never decoded."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from loop_guard.calls import Item, Message, Reply, Request, Usage
from proxy.wire.base import Endpoint, UnreadableError
from proxy.wire.format import Edits, Format, Route, failed_reply, model_in_path
from proxy.wire.gemini import GoogleFormat
from proxy.wire.gemini.contents import read_content
from proxy.wire.gemini.replies import read_usage
from proxy.wire.jsontext import ABSENT, Envelope, load
from proxy.wire.openai import OpenAIFormat, reported_cost_usd
from proxy.wire.stream import Assembler
from proxy.wire.values import count, mapping, number, string


class _Body(Struct):
    model: Any = None
    input: Raw = ABSENT
    content: Raw = ABSENT
    requests: Raw = ABSENT
    instances: Raw = ABSENT


class _Embedding(Struct):
    statistics: Any = None


class _Prediction(Struct):
    embeddings: _Embedding | None = None


class _Result(Struct):
    data: Raw = ABSENT
    embedding: Raw = ABSENT
    embeddings: Raw = ABSENT
    predictions: list[_Prediction] | None = None
    model: Any = None
    usage: Any = None
    usageMetadata: Any = None


_BODY = Envelope(_Body)
_RESULT = msgspec.json.Decoder(_Result)


class _Embeddings(Format):
    """A batch is one entry, however many texts it has."""

    def read_request(self, body: bytes, path: str) -> Request:
        fields = _BODY.read(body)
        batch = fields.input or fields.content or fields.requests or fields.instances
        if not batch:
            raise UnreadableError("the body has nothing to embed")
        model = string(fields.model) if fields.input else ""
        return Request(
            reader=self, body=body, model=model or model_in_path(path), items=[batch], kind="embed"
        )

    def read_message(self, item: Item) -> Message:
        batch = load(item)
        entries = [_read_input(one) for one in (batch if type(batch) is list else [batch])]
        media = tuple(one for entry in entries for one in entry.media)
        return Message("user", "\n".join(entry.text for entry in entries if entry.text), media=media)

    def edit_item(self, item: Item, splices: Edits) -> bytes:
        return bytes(item)

    def read_reply(self, body: bytes) -> Reply:
        result = load(body, _RESULT)
        if result is None or not (result.data or result.embedding or result.embeddings or result.predictions):
            return failed_reply(body)
        return Reply(
            message=Message("assistant"),
            model=string(result.model),
            finish="stop",
            usage=_read_usage(result),
            reported_cost_usd=reported_cost_usd(mapping(result.usage)),
        )

    def new_assembler(self) -> Assembler:
        return _NoEvents()


class _NoEvents(Assembler):
    def add(self, data: bytes) -> None:
        """Embeddings are never sent as events."""

    def reply(self) -> Reply:
        return Reply(message=Message("assistant"))


def _read_input(one: Any) -> Message:
    content = one.get("content", one) if type(one) is dict else one
    return read_content(content) if type(content) is dict else Message("user", string(content))


def _read_usage(result: _Result) -> Usage | None:
    if result.usageMetadata:
        return read_usage(mapping(result.usageMetadata))
    if result.predictions:
        statistics = [mapping(one.embeddings.statistics) for one in result.predictions if one.embeddings]
        tokens = sum(count(one.get("token_count")) for one in statistics) or None
    else:
        usage = mapping(result.usage)
        tokens = number(usage.get("prompt_tokens") or usage.get("total_tokens"))  # Voyage has only a total.
    return None if tokens is None else Usage(tokens)


class OpenAIEmbeddings(_Embeddings, OpenAIFormat):
    name = "openai-embeddings"


class GoogleEmbeddings(_Embeddings, GoogleFormat):
    name = "gemini-embeddings"


ROUTES: tuple[Route, ...] = (
    ("POST", "/embeddings", Endpoint(OpenAIEmbeddings(), "model")),
    ("POST", ":embedcontent|:batchembedcontents", Endpoint(GoogleEmbeddings(), "model")),
    ("POST", "/models/(text|gemini)-[a-z-]*embedding[^/]*:predict", Endpoint(GoogleEmbeddings(), "model")),
)
