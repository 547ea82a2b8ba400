"""A Gemini reply. A whole one has the shape of one chunk, so both are read the same way."""

from typing import Any

from loop_guard.calls import Finish, Reply, Usage
from proxy.wire.format import failed_reply
from proxy.wire.gemini.contents import blob_digest, read_parts
from proxy.wire.jsontext import load
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, count_pair, error_text, mapping, mappings, nonzero, string

# Vertex clients may ask for enums as integers.
_REASONS = (
    *("", "STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER"),
    *("BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MALFORMED_FUNCTION_CALL", "MODEL_ARMOR"),
)
_MODALITIES = ("", "TEXT", "IMAGE", "VIDEO", "AUDIO", "DOCUMENT")
_TRAFFIC_TYPES = ("", "ON_DEMAND", "PROVISIONED_THROUGHPUT")

_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "LANGUAGE")
_FAULTS = ("MALFORMED_", "UNEXPECTED_", "TOO_MANY_", "MISSING_")
_COUNTS = {"promptTokenCount", "prompt_token_count", "candidatesTokenCount", "candidates_token_count"}
_WRITTEN = ("text", "functionCall", "function_call", "inlineData", "inline_data")
_UNITS = {"IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video", "AUDIO": "audio"}
_DETAILS = (
    ("promptTokensDetails", "prompt_tokens_details", "input_{}_tokens"),
    ("toolUsePromptTokensDetails", "tool_use_prompt_tokens_details", "input_{}_tokens"),
    ("cacheTokensDetails", "cache_tokens_details", "cache_{}_read_tokens"),
    ("candidatesTokensDetails", "candidates_tokens_details", "output_{}_tokens"),
)
_QUERIES = (
    ("web", "webSearchQueries", "web_search_queries"),
    ("images", "imageSearchQueries", "image_search_queries"),
    ("other", "retrievalQueries", "retrieval_queries"),
)


def _word(value: Any, words: tuple[str, ...]) -> str:
    if type(value) is int:
        return words[value] if 0 <= value < len(words) else str(value)
    return string(value)


def read_reply(body: bytes) -> Reply:
    assembler = CandidateAssembler()
    for chunk in mappings(load(body)):
        assembler.add_chunk(chunk)
    reply = assembler.reply(is_whole=True)
    return reply if reply.usage or reply.finish_reason or assembler.started else failed_reply(body)


def read_usage(reported: Json) -> Usage | None:
    get = reported.get
    totals = count_pair(
        get("promptTokenCount", get("prompt_token_count")),
        get("candidatesTokenCount", get("candidates_token_count")),
    )
    if totals is None:
        return None
    thoughts = count(get("thoughtsTokenCount") or get("thoughts_token_count"))
    input_tokens = totals[0] + count(get("toolUsePromptTokenCount") or get("tool_use_prompt_token_count"))
    cached = min(count(get("cachedContentTokenCount") or get("cached_content_token_count")), input_tokens)
    extras: dict[str, int] = {}
    for camel, snake, pattern in _DETAILS:
        for detail in mappings(get(camel) or get(snake)):
            unit = _UNITS.get(_word(detail.get("modality"), _MODALITIES))
            if unit and (tokens := count(detail.get("tokenCount") or detail.get("token_count"))):
                extras[pattern.format(unit)] = extras.get(pattern.format(unit), 0) + tokens
    return Usage(input_tokens, totals[1] + thoughts, cached, 0, 0, thoughts, extras or None)


def _read_tier(reported: Json) -> str:
    traffic = _word(reported.get("trafficType") or reported.get("traffic_type"), _TRAFFIC_TYPES)
    tier = string(reported.get("serviceTier") or reported.get("service_tier"))
    return (tier or traffic.removeprefix("ON_DEMAND_")).lower()


def _finish(reason: str, has_calls: bool) -> Finish:
    if reason == "STOP":
        return "tool_calls" if has_calls else "stop"
    if reason == "MAX_TOKENS":
        return "length"
    if reason.endswith(_FILTERS):
        return "filtered"
    return "error" if reason.startswith(_FAULTS) else "tool_calls" if has_calls else "stop"


class CandidateAssembler(Assembler):
    # No event marks the end: it is the one with a finish reason, or a reason for blocking the prompt.
    end_marks: tuple[bytes, ...] = (b'eason"', b'"error"')

    def __init__(self) -> None:
        self._parts: dict[int, list[Json]] = {}
        self._reasons: dict[int, str] = {}
        self._queries: dict[str, set[str]] = {}
        self._sources: set[str] = set()
        self._usage: Json = {}
        self._uncounted = False
        """The model has written more since the last counts."""
        self._id = self._model = self._blocked = self._error = self._token = ""

    def add(self, data: bytes) -> None:
        self.add_chunk(mapping(load(data)))

    def add_chunk(self, chunk: Json) -> None:
        get = chunk.get
        self._id = self._id or string(get("responseId") or get("response_id"))
        self._model = self._model or string(get("modelVersion") or get("model_version"))
        for candidate in mappings(get("candidates")):
            self._add_candidate(candidate)
        usage = mapping(get("usageMetadata") or get("usage_metadata"))
        self._usage |= usage
        counted = not _COUNTS.isdisjoint(usage)
        self._uncounted &= not counted
        if feedback := mapping(get("promptFeedback") or get("prompt_feedback")):
            self._blocked = _word(feedback.get("blockReason") or feedback.get("block_reason"), ())
        if error := get("error"):
            self._error = error_text(error)
        if self._error or self._blocked:
            self.done = True
        elif self._reasons and len(self._reasons) == len(self._parts):
            # The counts may be in a chunk of their own, so from here on every chunk is read at once.
            self.end_marks = (b"",)
            self.done |= counted

    def _add_candidate(self, candidate: Json) -> None:
        index = count(candidate.get("index"))
        parts = mappings(mapping(candidate.get("content")).get("parts"))
        self._parts.setdefault(index, []).extend(parts)
        self.started = self.started or bool(parts)
        self._uncounted = self._uncounted or any(part.get(key) for part in parts for key in _WRITTEN)
        if token := candidate.get("continuationToken") or candidate.get("continuation_token"):
            self._token = string(token)
        if reason := candidate.get("finishReason") or candidate.get("finish_reason"):
            self._reasons[index] = _word(reason, _REASONS)
        if grounding := mapping(candidate.get("groundingMetadata") or candidate.get("grounding_metadata")):
            for kind, camel, snake in _QUERIES:
                if type(queries := grounding.get(camel) or grounding.get(snake)) is list:
                    self._queries.setdefault(kind, set()).update(filter(None, map(string, queries)))
            for source in mappings(grounding.get("groundingChunks") or grounding.get("grounding_chunks")):
                self._sources.update(kind for kind in ("web", "maps") if source.get(kind))

    def _tool_uses(self) -> dict[str, int] | None:
        web, images, other = (len(self._queries.get(kind, ())) for kind, _, _ in _QUERIES)
        maps = 0
        if "maps" in self._sources:  # Its queries have no field of their own.
            maps, other = other, 0
            if "web" not in self._sources:
                maps, web = maps + web, 0
            maps = max(maps, 1)
        web += images
        # Before Gemini 3, grounding is billed by the prompt; since then, by the query.
        if self._model.removeprefix("models/").startswith(("gemini-1", "gemini-2")):
            web, maps = min(web, 1), min(maps, 1)
        return nonzero(web_searches=web, maps_searches=maps, retrievals=min(other, 1))

    def reply(self, is_whole: bool = False) -> Reply:
        first, *others = [self._parts[index] for index in sorted(self._parts)] or [[]]
        message = read_parts("assistant", first)
        if others:  # The client may run the calls of any candidate.
            message.calls += tuple(call for parts in others for call in read_parts("assistant", parts).calls)
        reason = self._blocked or (self._reasons[min(self._reasons)] if self._reasons else "")
        finish = "filtered" if self._blocked else _finish(reason, bool(message.calls))
        usage, ended = read_usage(self._usage), is_whole or bool(reason)
        return Reply(
            message=message,
            id=self._id,
            model=self._model.removeprefix("models/"),
            reasoning="".join([string(part.get("text")) for part in first if part.get("thought")]),
            refs=(blob_digest(self._token),) if self._token else (),
            finish="error" if self._error else finish if ended else "",
            finish_reason=reason,
            error=self._error,
            usage=usage,
            usage_final=(ended and not self._uncounted) or usage is None,
            service_tier=_read_tier(self._usage),
            tool_uses=self._tool_uses() if self._queries or self._sources else None,
        )
