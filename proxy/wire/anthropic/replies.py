"""An Anthropic reply, whole or in events."""

from typing import Any

from loop_guard.calls import Finish, Reply, Usage
from proxy.wire.anthropic.messages import read_message
from proxy.wire.format import failed_reply
from proxy.wire.jsontext import load
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, count_pair, error_text, mapping, mappings, nonzero, string

_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "filtered",
}
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_DELTA_FIELDS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("partial_json", "input"),
    "compaction_delta": ("content", "content"),
}
"""For each kind of delta: where its piece is, and the field of the block that it builds."""


def read_tier(service_tier: Any, speed: Any) -> str:
    """Fast mode has its own rates, and cannot be combined with another tier."""
    return "fast" if speed == "fast" else string(service_tier).lower()


def is_regional(inference_geo: Any) -> bool:
    return string(inference_geo) not in ("", "global", "not_available")


def read_reply(body: bytes) -> Reply:
    document = mapping(load(body))
    if not (document.get("content") or document.get("usage")):
        return failed_reply(body)
    return _reply(document, ended=True)


def _reply(document: Json, ended: bool) -> Reply:
    content, reported = document.get("content"), mapping(document.get("usage"))
    message = read_message("assistant", content)
    usage, parts = _read_usage(reported)
    reason, error = string(document.get("stop_reason")), error_text(document.get("error"))
    natural: Finish = "tool_calls" if message.calls else "stop"
    blocks = mappings(content)
    # An attempt that is refused before any output is billed only in some categories, and these change.
    refusal = document.get("stop_details") if reason == "refusal" and not blocks else None
    refused = bool(refusal) or any(not part.output_tokens for _, part in parts)
    return Reply(
        message=message,
        id=string(document.get("id")),
        model=string(document.get("model")),
        reasoning="".join([string(block.get("thinking")) for block in blocks]),
        refs=(message.ref,) if message.ref else (),
        finish="error" if error else _FINISHES.get(reason, natural) if ended else "",
        finish_reason=reason,
        error=error,
        usage=usage,
        usage_final=ended or usage is None,
        parts=parts,
        service_tier=read_tier(reported.get("service_tier"), reported.get("speed")),
        regional=is_regional(reported.get("inference_geo")),
        tool_uses=_read_tool_uses(reported, blocks, ended),
        cost_unsure=refused,
    )


def _read_tool_uses(reported: Json, blocks: list[Json], ended: bool) -> dict[str, int] | None:
    """Searches are counted only at the end of a stream, and a container's time is not reported at all."""
    names = [string(block.get("name")) for block in blocks if block.get("type") == "server_tool_use"]
    stated = reported.get("server_tool_use")
    if not (names or stated):
        return None
    return nonzero(
        web_searches=count(mapping(stated).get("web_search_requests"))
        if ended
        else names.count("web_search"),
        code_executions=int(any(name.endswith("code_execution") for name in names)),
    )


def _read_pass(usage: Json) -> Usage | None:
    totals = count_pair(usage.get("input_tokens"), usage.get("output_tokens"))
    if totals is None:
        return None
    read, write = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    write_1h = count(mapping(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
    return Usage(totals[0] + read + write, totals[1], read, write, min(write_1h, write))


def _read_usage(reported: Json) -> tuple[Usage | None, tuple[tuple[str, Usage], ...]]:
    total = _read_pass(reported)
    if total is None:
        return None, ()
    parts = _read_iterations(reported["iterations"]) if reported.get("iterations") else []
    if parts and sum(usage.input_tokens for _, usage in parts) >= total.input_tokens:
        total = Usage(
            sum(usage.input_tokens for _, usage in parts),
            sum(usage.output_tokens for _, usage in parts),
            sum(usage.cache_read_tokens for _, usage in parts),
            sum(usage.cache_write_tokens for _, usage in parts),
            sum(usage.cache_write_1h_tokens for _, usage in parts),
        )
    else:
        parts = []
    thinking = count(mapping(reported.get("output_tokens_details")).get("thinking_tokens"))
    total.reasoning_tokens = min(thinking, total.output_tokens)
    if len(parts) < 2:
        return total, ()
    _share_out(total, [usage for _, usage in sorted(parts, key=lambda part: bool(part[0]))])
    return total, tuple(parts)


def _read_iterations(iterations: Any) -> list[tuple[str, Usage]]:
    """The top-level counts leave out the passes of compaction and of an advisor, which are billed too."""
    return [(string(one.get("model")), usage) for one in mappings(iterations) if (usage := _read_pass(one))]


def _share_out(total: Usage, passes: list[Usage]) -> None:
    """Thinking is reported only in total; the passes must still add up to it."""
    left = total.reasoning_tokens
    for usage in passes:
        usage.reasoning_tokens = min(left, usage.output_tokens)
        left -= usage.reasoning_tokens


class BlockAssembler(Assembler):
    end_marks = (b"message_stop", b'"error"')

    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._ended = False

    def add(self, data: bytes) -> None:
        event = mapping(load(data))
        kind = event.get("type")
        if kind == "content_block_delta":
            self.started = True
            delta = mapping(event.get("delta"))
            if (keys := _DELTA_FIELDS.get(string(delta.get("type")))) and (piece := delta.get(keys[0])):
                self._pieces.setdefault((count(event.get("index")), keys[1]), []).append(string(piece))
        elif kind == "content_block_start":
            block = self._blocks[count(event.get("index"))] = mapping(event.get("content_block"))
            self.started = self.started or bool(block.get("name") or block.get("text"))
        elif kind == "content_block_stop" and event.get("incomplete"):  # it is no part of the reply
            self._blocks.pop(index := count(event.get("index")), None)
            for _, field in _DELTA_FIELDS.values():
                self._pieces.pop((index, field), None)
        elif kind == "message_start":
            self._message = mapping(event.get("message"))
            self._add_usage(self._message.get("usage"))
        elif kind == "message_delta":
            delta = mapping(event.get("delta"))
            self._message |= {key: delta.get(key) for key in ("stop_reason", "stop_details")}
            self._add_usage(event.get("usage"))
            self._ended = True
        elif kind == "message_stop":
            self.done = self._ended = True
        elif event.get("error"):
            self._message["error"], self.done = event["error"], True

    def _add_usage(self, usage: Any) -> None:
        """Counts are running totals. Some gateways put zeros for the input counts that they do not repeat."""
        given = {key: value for key, value in mapping(usage).items() if value is not None}
        if not any(given.get(key) for key in _INPUT_COUNTS):
            given |= {key: self._usage[key] for key in _INPUT_COUNTS if key in self._usage}
        self._usage |= given

    def reply(self) -> Reply:
        blocks = {index: dict(block) for index, block in self._blocks.items()}
        for (index, field), pieces in self._pieces.items():
            block = blocks.setdefault(index, {})
            block[field] = string(block.get(field)) + "".join(pieces)
        # A call made from the code sandbox comes whole, inside message_start.
        content = [*mappings(self._message.get("content")), *blocks.values()]
        return _reply(self._message | {"content": content, "usage": self._usage}, self._ended)
