"""Gemini's generateContent, on the Gemini API and on Vertex."""

from typing import Any

from msgspec import Raw, Struct

from loop_guard.calls import Hosted, Item, Message, Reply, Request, ToolSpec
from proxy.wire.base import Changes, Endpoint, UnreadableError
from proxy.wire.format import (
    Edits,
    Fields,
    Format,
    Route,
    highest_limit,
    in_region,
    inner_fields,
    lower_limit,
    model_in_path,
)
from proxy.wire.framing import write_event
from proxy.wire.gemini import contents, replies, schema
from proxy.wire.jsontext import ABSENT, Envelope, dump, join_elements, join_members, load
from proxy.wire.stream import Assembler
from proxy.wire.values import Json, count, mapping, mappings, string

_CONFIG_FIELDS = ("generationConfig", "generation_config")
_LIMIT_FIELDS = ("maxOutputTokens", "max_output_tokens")
_GROUNDINGS = {
    "googlesearch": "web_searches",
    "googlesearchretrieval": "web_searches",
    "enterprisewebsearch": "enterprise_searches",
    "exaaisearch": "partner_searches",
    "parallelaisearch": "partner_searches",
    "googlemaps": "maps_searches",
    "retrieval": "retrievals",
}
_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    504: "DEADLINE_EXCEEDED",
}


class _Body(Struct):
    contents: list[Raw] | None = None
    tools: Raw = ABSENT
    systemInstruction: Raw = ABSENT
    system_instruction: Raw = ABSENT
    generationConfig: Any = None
    generation_config: Any = None
    serviceTier: Any = None
    service_tier: Any = None
    continuationToken: Any = None
    continuation_token: Any = None


_BODY = Envelope(_Body)


class GoogleFormat(Format):
    def error_body(self, status: int, code: str, message: str) -> bytes:
        word = _STATUSES.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
        detail = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "loop-guard"}
        return dump({"error": {"code": status, "message": message, "status": word, "details": [detail]}})

    def error_event(self, status: int, code: str, message: str) -> bytes:
        return write_event(self.error_body(status, code, message))

    def heartbeat(self, request: Request, first: bool, reply_id: str = "") -> bytes:
        """A comment would crash google-genai."""
        return b"\n\n"


class Gemini(GoogleFormat):
    name = "gemini"

    def read_request(self, body: bytes, path: str) -> Request:
        fields = _BODY.read(body)
        if fields.contents is None:
            raise UnreadableError("the body has no `contents`")
        configs = mapping(fields.generationConfig), mapping(fields.generation_config)
        choices = [count(c.get(key)) for c in configs for key in ("candidateCount", "candidate_count")]
        token = string(fields.continuationToken or fields.continuation_token)
        return Request(
            reader=self,
            body=body,
            model=model_in_path(path),
            items=fields.contents,
            system=max(fields.systemInstruction, fields.system_instruction, key=len),
            tools=fields.tools,
            stream=":streamgeneratecontent" in path.lower(),
            output_limit=highest_limit(*[config.get(key) for config in configs for key in _LIMIT_FIELDS]),
            choices=max(choices) or 1,
            resumes=token and contents.blob_digest(token),
            service_tier=string(fields.serviceTier or fields.service_tier).lower(),
            regional=in_region(path),
        )

    def read_entry(self, entry: Json) -> Message:
        return contents.read_content(entry)

    def read_system(self, system: Item) -> str:
        instruction = load(system) if system else None
        return string(instruction) or contents.read_content(mapping(instruction)).text

    def read_tools(self, tools: Item) -> list[ToolSpec]:
        return schema.read_tools(load(tools))

    def has_unlisted_tools(self, tools: Item) -> bool:
        return "computeruse" in _kinds_of(tools)

    def read_hosted(self, request: Request) -> Hosted:
        names = _kinds_of(request.tools)
        return Hosted({unit: 1 for name, unit in _GROUNDINGS.items() if name in names})

    def edit_entry(self, entry: Json, splices: Edits) -> None:
        contents.edit_content(entry, splices)

    def change_fields(self, fields: Fields, request: Request, changes: Changes) -> None:
        if changes.items is not None:
            fields["contents"] = join_elements(changes.items)
        if changes.output_limit is not None:
            for name in [name for name in _CONFIG_FIELDS if name in fields] or _CONFIG_FIELDS[:1]:
                config = inner_fields(fields, name)
                lower_limit(config, _LIMIT_FIELDS, changes.output_limit, _LIMIT_FIELDS[0])
                fields[name] = join_members(config)

    def read_reply(self, body: bytes) -> Reply:
        return replies.read_reply(body)

    def new_assembler(self) -> Assembler:
        return replies.CandidateAssembler()


def _kinds_of(tools: Item) -> set[str]:
    offered = mappings(load(tools)) if tools else []
    return {key.replace("_", "").lower() for tool in offered for key in tool if tool[key] is not None}


WIRE = Gemini()
ROUTES: tuple[Route, ...] = (
    ("POST", ":(stream)?generatecontent", Endpoint(WIRE, "model")),
    ("POST", ":(count|compute)tokens", Endpoint(WIRE, "free")),
    ("POST", ":(batchgeneratecontent|predictlongrunning)|/cachedcontents", Endpoint(WIRE, "unmetered")),
)
