"""The tools that OpenAI runs and bills: as a request offers them, and as a reply used them."""

from typing import Any

from loop_guard.calls import Advisor, Hosted, Reply, Usage
from proxy.wire.responses.offered import definitions
from proxy.wire.values import Json, count, mapping, nonzero, short, string

_IMAGE_TOKENS = {"low": 408, "medium": 1584, "high": 6240}
"""The published counts for the larger sizes, for when a reply gives none."""
_SVG_TOKENS = 16_000
"""Held for the text model that writes an SVG, with its reasoning. A request cannot limit it."""


def _image_tokens(settings: Json) -> int:
    return _IMAGE_TOKENS.get(string(settings.get("quality")), _IMAGE_TOKENS["high"])


def in_container(item: Json) -> bool:
    return string(mapping(item.get("environment")).get("type")).startswith("container")


def read_offered(tools: Any, model: str) -> Hosted:
    """Of a tool that is defined more than once, the last definition counts."""
    hosted = Hosted()
    for _, tool in definitions(tools):
        kind = string(tool.get("type"))
        if kind.startswith("web_search"):
            hosted.uses["preview_searches" if "preview" in kind else "web_searches"] = 1
        elif kind == "file_search":
            hosted.uses["storage_searches"] = 1
        elif kind == "code_interpreter" or in_container(tool):
            memory = string(mapping(tool.get("container") or tool.get("environment")).get("memory_limit"))
            hosted.uses["container_gb"] = count(memory.removesuffix("g")) or 1
        elif kind == "image_generation":
            hosted.image_model, hosted.image = short(tool.get("model")), _drawn(_image_tokens(tool))
            author = short(mapping(tool.get("svg")).get("model"))
            writes = author or tool.get("output_format") == "svg"
            hosted.advisors = [Advisor(author or model, 1, _SVG_TOKENS, "")] if writes else []
    return hosted


def add_uses(reply: Reply, output: list[Json], stated: Json) -> None:
    """`stated` is the reply's `tool_usage`, which not every reply has."""
    web = files = 0
    containers, images = set(), []
    for item in output:
        kind = item.get("type")
        if kind == "web_search_call":  # Opening a page, or looking in one, is not billed.
            web += mapping(item.get("action")).get("type") in ("search", None)
        elif kind == "file_search_call":
            files += 1
        elif kind == "code_interpreter_call" or (kind == "shell_call" and in_container(item)):
            containers.add(short((mapping(item.get("environment")) or item).get("container_id")))
        elif kind == "image_generation_call" and item.get("status") != "failed":
            images.append(item)
    web = count(mapping(stated.get("web_search")).get("num_requests")) or web
    if uses := nonzero(web_searches=web, storage_searches=files):
        reply.tool_uses = uses | (reply.tool_uses or {})
    reply.containers = tuple(containers)
    counted = mapping(stated.get("image_gen"))
    if count(counted.get("output_tokens")):
        reply.image_passes = (("", _read_image_usage(counted)),)
    elif images:
        reply.image_passes, reply.cost_unsure = (("", _drawn(sum(map(_image_tokens, images)))),), True
    for image in images:
        if svg := mapping(image.get("svg_usage")):  # A text model writes it.
            usage = Usage(count(svg.get("input_tokens")), count(svg.get("output_tokens")))
            reply.image_passes += ((string(svg.get("model")) or reply.model, usage),)


def _drawn(tokens: int) -> Usage:
    return Usage(0, tokens, extras={"output_image_tokens": tokens})


def _read_image_usage(counted: Json) -> Usage:
    output = count(counted.get("output_tokens"))
    extras = nonzero(
        input_image_tokens=count(mapping(counted.get("input_tokens_details")).get("image_tokens")),
        cache_image_read_tokens=count(
            mapping(counted.get("cached_tokens_details")).get("cached_image_tokens")
        ),
        output_image_tokens=max(
            0, output - count(mapping(counted.get("output_tokens_details")).get("text_tokens"))
        ),
    )
    return Usage(
        count(counted.get("input_tokens")), output, count(counted.get("cached_tokens")), extras=extras
    )
