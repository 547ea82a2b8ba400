"""What changes a bill beyond plain tokens, from the wire to the stored cost and the hold.

Each expected figure is worked out here from the provider's published rates.
"""

import json

import pytest
from aiohttp import web

from loop_guard.config.upstreams import upstream_at
from loop_guard.grouping.search import Caller
from loop_guard.money import to_nusd
from loop_guard.records import CallStarted
from tests.support.offline import Offline
from tests.support.server import spans

EXACT, ESTIMATE = False, True
HELLO = [{"role": "user", "content": "Hi"}]
VERTEX = "/v1/projects/x/locations/{}/publishers/"
SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
IMAGE = {"type": "image_generation_call", "status": "completed", "quality": "medium"}
DRAWN = {"input_tokens": 300, "input_tokens_details": {"image_tokens": 200}, "output_tokens": 2000}
CODE = {"type": "code_interpreter_call", "container_id": "cntr_1"}
BASH = {"type": "server_tool_use", "name": "bash_code_execution"}
RUNS_CODE = {"type": "code_execution_20260120", "name": "code_execution"}
LONG_WRITE = {"cache_write_tokens": 1000, "cache_write_tokens_details": {"ttl_12h_tokens": 600}}


# Each gives upstream, path, request and reply, for 1,000 tokens in and 100 out.
def claude(model="claude-opus-4-6", asks=None, usage=None, location="", **reply):
    body = {"model": model, "max_tokens": 100, "messages": HELLO} | (asks or {})
    counts = {"input_tokens": 1000, "output_tokens": 100} | (usage or {})
    answer = {"model": model, "content": [{"type": "text", "text": "Hi"}], "usage": counts} | reply
    if location:
        return "vertex", VERTEX.format(location) + f"anthropic/models/{model}:rawPredict", body, answer
    return "anthropic", "/v1/messages", body, answer


def responses(model="gpt-5", asks=None, usage=None, upstream="openai", **reply):
    body = {"model": model, "max_output_tokens": 100, "input": HELLO} | (asks or {})
    counts = {"input_tokens": 1000, "output_tokens": 100} | (usage or {})
    return upstream, "/v1/responses", body, {"model": model, "status": "completed", "usage": counts} | reply


def chat(model, usage=None, upstream="openai", message=None, **reply):
    counts = {"prompt_tokens": 1000, "completion_tokens": 100} | (usage or {})
    choice = {"message": {"content": "Hi"} | (message or {}), "finish_reason": "stop"}
    answer = {"model": model, "choices": [choice], "usage": counts} | reply
    return upstream, "/v1/chat/completions", {"model": model, "max_tokens": 100, "messages": HELLO}, answer


def gemini(model="gemini-3.5-flash", asks=None, usage=None, location="global", **grounding):
    body = {"contents": [{"parts": [{"text": "Hi"}]}], "generationConfig": {"maxOutputTokens": 100}}
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100} | (usage or {})
    candidate = {"finishReason": "STOP", "groundingMetadata": grounding}
    answer = {"modelVersion": model, "candidates": [candidate], "usageMetadata": counts}
    path = VERTEX.format(location) + f"google/models/{model}:generateContent"
    return "vertex", path, body | (asks or {}), answer


def tools(*offered):
    return {"tools": [{"type": one} if isinstance(one, str) else one for one in offered]}


OPUS, GPT_5, FLASH, LITE = 0.0075, 0.00225, 0.0024, 0.00014
US, TWO_SEARCHES = {"inference_geo": "us"}, {"server_tool_use": {"web_search_requests": 2}}
PLACES = [{"maps": {"title": "A"}}]
BILLS = {
    "global": (claude(usage={"inference_geo": "global"}), OPUS, EXACT),
    "residency": (claude(asks=US, usage=US), OPUS * 1.1, EXACT),
    "residency by the workspace": (claude(usage=US), OPUS * 1.1, EXACT),
    "residency leaves fees alone": (claude(usage=US | TWO_SEARCHES), OPUS * 1.1 + 0.02, EXACT),
    "residency on fast mode": (claude("claude-opus-4-8", usage=US | {"speed": "fast"}), OPUS * 2.2, EXACT),
    "Claude in a Vertex region": (claude(location="europe-west1"), OPUS * 1.1, EXACT),
    "older Claude in a region": (claude("claude-opus-4-1", location="us-east5"), OPUS * 3, EXACT),
    "Claude's search on Vertex": (claude(usage=TWO_SEARCHES, location="global"), OPUS + 0.02, EXACT),
    "one-hour write on Vertex": (
        claude(
            "claude-sonnet-4@20250514",
            usage={
                "cache_creation_input_tokens": 1000,
                "cache_creation": {"ephemeral_1h_input_tokens": 1000},
            },
            location="global",
        ),
        0.0045 + 0.006,
        EXACT,
    ),
    "committed capacity": (claude(usage={"service_tier": "priority"}), OPUS, ESTIMATE),
    "code execution": (claude(asks=tools(RUNS_CODE), content=[BASH]), OPUS + 0.05 / 12, ESTIMATE),
    "code beside a web tool": (
        claude(asks=tools(RUNS_CODE, "web_fetch_20260209"), content=[BASH]),
        OPUS,
        EXACT,
    ),
    "refusal before output": (
        claude(content=[], stop_reason="refusal", stop_details={"category": "cyber"}),
        OPUS,
        ESTIMATE,
    ),
    "Gemini in a region": (gemini(location="eu"), FLASH * 1.1, EXACT),
    "older Gemini in a region": (gemini("gemini-2.5-flash-lite", location="us-central1"), LITE, EXACT),
    "Gemini priority": (gemini(usage={"trafficType": "ON_DEMAND_PRIORITY"}), FLASH * 1.8, EXACT),
    "Gemini flex": (gemini(usage={"serviceTier": "flex"}), FLASH / 2, EXACT),
    "Gemini flex with a cache": (
        gemini(usage={"serviceTier": "flex", "cachedContentTokenCount": 1000}),
        0.00015 + 0.00045,
        ESTIMATE,
    ),
    "Gemini on demand": (gemini(usage={"trafficType": "ON_DEMAND"}), FLASH, EXACT),
    "provisioned": (gemini(usage={"trafficType": "PROVISIONED_THROUGHPUT"}), FLASH, ESTIMATE),
    "image search": (gemini(webSearchQueries=["a"], imageSearchQueries=["a"]), FLASH + 0.028, EXACT),
    "enterprise search": (
        gemini("gemini-2.5-flash-lite", tools({"enterpriseWebSearch": {}}), webSearchQueries=["a", "b"]),
        LITE + 0.045,
        EXACT,
    ),
    "a partner's search": (
        gemini("gemini-2.5-flash-lite", tools({"exaAiSearch": {}}), webSearchQueries=["a"]),
        LITE,
        ESTIMATE,
    ),
    "maps": (gemini(groundingChunks=PLACES, retrievalQueries=["a", "b"]), FLASH + 0.028, ESTIMATE),
    "older maps": (
        gemini("gemini-2.5-flash-lite", groundingChunks=PLACES, webSearchQueries=["a"]),
        LITE + 0.025,
        ESTIMATE,
    ),
    "own data": (gemini(retrievalQueries=["a", "b"]), FLASH + 0.0025, ESTIMATE),
    "twelve-hour write": (
        responses("gpt-6.2-sol", usage={"input_tokens_details": LONG_WRITE}),
        0.001 + 0.003 + 0.001,
        EXACT,
    ),
    "priority": (responses(service_tier="priority"), GPT_5 * 2, EXACT),
    "priority listed as fast": (responses("gpt-6.2-sol-healthcare", service_tier="priority"), 0.006, EXACT),
    "scale": (responses(service_tier="scale"), GPT_5, ESTIMATE),
    "completion window": (
        responses(asks={"background_options": {"completion_window": "8h"}}),
        GPT_5,
        ESTIMATE,
    ),
    "search": (responses("gpt-4.1", tools("web_search"), output=[SEARCH]), 0.0028 + 0.01, EXACT),
    "preview search": (responses("gpt-4.1", tools("web_search_preview"), output=[SEARCH]), 0.0278, EXACT),
    "search with no listed fee": (responses("gpt-5.3-codex", output=[SEARCH]), 0.00315 + 0.01, EXACT),
    "search with no known fee": (responses("grok-4.3", upstream="xai", output=[SEARCH]), 0.0015, ESTIMATE),
    "image": (
        responses(
            asks=tools({"type": "image_generation", "model": "gpt-image-1-mini"}),
            output=[IMAGE],
            tool_usage={"image_gen": DRAWN},
        ),
        GPT_5 + 0.0002 + 0.0005 + 0.016,
        EXACT,
    ),
    "image by the default model": (
        responses(asks=tools("image_generation"), output=[IMAGE], tool_usage={"image_gen": DRAWN}),
        GPT_5 + 0.0005 + 0.0016 + 0.06,
        ESTIMATE,
    ),
    "image with no count": (responses(output=[IMAGE, IMAGE]), GPT_5 + 2 * 1584 * 30e-6, ESTIMATE),
    "image not drawn": (
        responses(asks=tools("image_generation"), tool_usage={"image_gen": {"output_tokens": 0}}),
        GPT_5,
        EXACT,
    ),
    "container": (
        responses(
            asks=tools({"type": "code_interpreter", "container": {"type": "auto", "memory_limit": "4g"}}),
            output=[CODE, CODE],
        ),
        GPT_5 + 0.12,
        ESTIMATE,
    ),
    "hosted shell": (
        responses(output=[{"type": "shell_call", "environment": {"type": "container_reference"}}]),
        GPT_5 + 0.03,
        ESTIMATE,
    ),
    "search model": (chat("gpt-4o-search-preview"), 0.0035 + 0.025, ESTIMATE),
    "audio": (
        chat("gpt-4o-audio-preview", {"completion_tokens_details": {"audio_tokens": 100}}),
        0.0025 + 0.008,
        EXACT,
    ),
    "Groq's tools": (
        chat("openai/gpt-oss-20b", upstream="groq", message={"executed_tools": [{"type": "search"}]}),
        None,
        ESTIMATE,
    ),
    "searches counted in the usage": (
        chat("sonar-deep-research", {"server_tool_use_details": {"web_search_requests": 2}}, "mock"),
        0.0028 + 0.01,
        EXACT,
    ),
    "reported": (
        chat("openai/gpt-5", {"cost": 0.5} | TWO_SEARCHES, "openrouter", service_tier="provisioned"),
        0.5,
        EXACT,
    ),
}


async def test_a_stored_cost_is_right_or_marked(proxy, provider):
    wrong = {}
    for name, ((upstream, path, body, answer), usd, estimated) in BILLS.items():
        provider.script = lambda seen, answer=answer: web.json_response(answer)
        got = await proxy.post(body, path, upstream=upstream, run=name.encode().hex())
        [span] = spans(await proxy.run(got.trace_id), "model")
        assert (span["output_tokens"], span["outcome"]) == (100, "ok"), name
        off = usd is not None and abs(span["cost_usd"] - usd) > 2e-9
        if off or span["usage_estimated"] != estimated:
            wrong[name] = f"{span['cost_usd']} for {usd}, estimated: {span['usage_estimated']}"
    assert not wrong, json.dumps(wrong, indent=1)


class Till(Offline):
    """Calls under a budget, to an upstream that is only a URL."""

    def __init__(self, url="", budget_usd=100, policy=""):
        super().__init__(f"[defaults]\ndaily_budget_usd = {budget_usd}\n{policy}")
        self.url = url

    def seller(self, name):
        return upstream_at(self.url) if self.url else self.config.upstreams[name]

    def bill(self, call, **how):
        return self.call(*call[1:], upstream=self.seller(call[0]), **how)

    def arrival(self, call):
        return self.arrive(*call[1:3], Caller(project="p"), self.seller(call[0]))

    def held(self, call):
        """Dollars held, and the estimate of the input."""
        arrival = self.arrival(call)
        assert self.admit(arrival) is None
        return arrival.hold.nusd / 1e9, arrival.input_tokens


@pytest.mark.parametrize(
    ("url", "call", "factor"),
    [
        ("https://eu.api.openai.com", responses("gpt-5.5"), 1.1),
        ("https://eu.api.openai.com", responses("gpt-5.2"), 1),
        ("https://mtls.api.openai.com", responses("gpt-5.5"), 1),
        ("https://mtls-eu.api.openai.com", responses("gpt-5.5"), 1.1),
        ("https://api.eu.mistral.ai", chat("mistral-large-latest", upstream="mistral"), 1.1),
        ("https://aiplatform.eu.rep.googleapis.com", chat("google/gemini-3.5-flash", upstream="vertex"), 1.1),
        ("https://us-east5-aiplatform.googleapis.com", chat("gemini-3.5-flash", upstream="vertex"), 1.1),
    ],
)
def test_a_regional_host_is_charged_and_held_at_its_premium(url, call, factor):
    assert Till(url).bill(call).cost_nusd == pytest.approx(Till().bill(call).cost_nusd * factor)
    assert Till(url).held(call)[0] == pytest.approx(Till().held(call)[0] * factor)


ADVISOR = {"type": "advisor_20260301", "model": "claude-fable-5", "max_tokens": 1000, "max_uses": 2}
SVG = {"type": "image_generation", "output_format": "svg"}
ADDED = {"type": "additional_tools"} | tools("web_search")
UPDATE = {"type": "configuration_update", "tools": {"replace": [{"definition": {"type": "web_search"}}]}}
FOR_AN_HOUR = {"type": "ephemeral", "ttl": "1h"}
MARKED = [{"role": "user", "content": [{"type": "input_text", "prompt_cache_breakpoint": {"ttl": "12h"}}]}]


@pytest.mark.parametrize(
    ("call", "per_mtok_in", "per_mtok_out", "fixed_usd"),
    [
        (claude(), 5, 25, 0),
        (claude(asks=US), 5.5, 27.5, 0),
        (claude(location="us"), 5.5, 27.5, 0),
        (claude(asks=tools({"type": "web_search_20250305", "max_uses": 8})), 5, 25, 0.08),
        (claude(asks=tools(ADVISOR)), 25, 25, 0.1),
        (claude(asks=tools(ADVISOR) | {"cache_control": FOR_AN_HOUR}), 10 + 20, 25, 0.1),
        (claude(asks=tools(ADVISOR | {"caching": {"type": "ephemeral"}})), 5 + 25, 25, 0.1),
        (claude(asks=tools(ADVISOR | {"caching": FOR_AN_HOUR})), 5 + 40, 25, 0.1),
        (claude(asks={"fallbacks": [{"model": "claude-opus-4-8", "speed": "fast"}]}), 15, 75, 0),
        (claude(asks={"fallbacks": "default"}), 10, 50, 0),
        (gemini(asks={"serviceTier": "priority"}), 2.7, 16.2, 0),
        (gemini(asks=tools({"google_search": {}}, {"googleMaps": {}})), 1.5, 9, 0.028),
        (responses("gpt-6.2-sol"), 2.5, 10, 0),
        (responses("gpt-6.2-sol", {"prompt_cache_options": {"ttl": "12h"}}), 5, 10, 0),
        (responses("gpt-6.2-sol", {"input": MARKED}), 5, 10, 0),
        (responses(asks=tools("web_search", "file_search") | {"max_tool_calls": 3}), 1.25, 10, 0.0375),
        (responses(asks=tools("image_generation")), 1.25, 10, 6240 * 30e-6),
        (responses(asks=tools(SVG)), 2.5, 10, 6240 * 30e-6 + 0.16),
        (responses(asks=tools(SVG | {"svg": {"model": "gpt-5-pro"}})), 16.25, 10, 6240 * 30e-6 + 1.92),
        (responses(asks={"input": [ADDED, *HELLO]}), 1.25, 10, 0.01),
        (responses(asks={"input": [UPDATE, *HELLO]}), 1.25, 10, 0.01),
        (
            responses(asks=tools({"type": "code_interpreter", "container": {"memory_limit": "64g"}})),
            1.25,
            10,
            1.92,
        ),
        (responses(asks=tools({"type": "shell", "environment": {"type": "local"}})), 1.25, 10, 0),
        (chat("gpt-4o-search-preview"), 2.5, 10, 0.025),
    ],
)
def test_a_hold_covers_what_the_request_asks_for(call, per_mtok_in, per_mtok_out, fixed_usd):
    usd, input_tokens = Till().held(call)
    assert usd == pytest.approx((input_tokens * per_mtok_in + 100 * per_mtok_out) / 1e6 + fixed_usd)


def test_holds_rise_once_a_workspace_is_seen_to_default_to_a_region():
    till = Till()
    till.bill(claude(usage=US))
    usd, input_tokens = till.held(claude())
    assert usd == pytest.approx((input_tokens * 5.5 + 100 * 27.5) / 1e6)


def test_a_regional_call_that_is_lost_in_a_crash_is_charged_at_its_premium():
    calls, tills = (
        [gemini(asks={"generationConfig": {}}, location=it) for it in ("global", "eu")],
        [Till(), Till()],
    )
    for till, call in zip(tills, calls, strict=True):
        till.held(call)
    plain, regional = (till.of(CallStarted)[0].cost_nusd for till in tills)
    assert regional == pytest.approx(plain * 1.1)


def test_images_drawn_at_once_stay_inside_the_budget():
    till, call = Till(budget_usd=1), responses(asks=tools("image_generation"))
    assert [till.admit(till.arrival(call)) for _ in range(20)].count(None) == 5


def test_a_stop_says_what_the_provider_s_tools_count_for():
    till = Till(budget_usd=0.1)
    verdict = till.admit(till.arrival(responses(asks=tools("image_generation"))))
    assert "The provider's tools that it offers count for $0.19." in verdict.message


def test_an_advisor_with_no_price_is_refused_under_a_budget():
    till = Till()
    verdict = till.admit(till.arrival(claude(asks=tools(ADVISOR | {"model": "new-one"}))))
    assert '"new-one" has no price' in verdict.message


def test_an_svg_author_with_no_price_is_refused_under_a_budget():
    till = Till()
    verdict = till.admit(till.arrival(responses(asks=tools(SVG | {"svg": {"model": "new-one"}}))))
    assert '"new-one" has no price' in verdict.message


def test_a_container_is_charged_once_a_session():
    till, call, costs = Till(), responses(output=[CODE]), []
    for minutes in (0, 19, 2):
        till.now_us += minutes * 60 * 10**6
        costs.append(till.bill(call).cost_nusd - to_nusd(GPT_5))
    assert costs == [to_nusd(0.03), 0, to_nusd(0.03)]


def test_a_stream_that_breaks_off_still_pays_for_its_tools():
    event = {"type": "response.output_item.done", "output_index": 0, "item": SEARCH}
    span = Till().bill((*responses()[:3], f"data: {json.dumps(event)}\n\n"))
    assert span.cost_nusd - span.input_nusd - span.output_nusd == to_nusd(0.01)


def test_a_claude_stream_tells_its_region_first_and_its_refusal_last():
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 1000} | US}},
        {"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": {"category": None}}},
    ]
    span = Till().bill((*claude()[:3], "".join(f"data: {json.dumps(event)}\n\n" for event in events)))
    assert (span.cost_nusd, span.usage_estimated) == (to_nusd(0.0055), True)


def test_a_reseller_s_tier_is_estimated_from_the_maker_s():
    span = Till("https://x.openai.azure.com").bill(responses(service_tier="priority"))
    assert (span.cost_nusd, span.usage_estimated) == (to_nusd(GPT_5 * 2), True)


def test_an_error_pays_no_fee_by_the_request():
    failed = (*chat("sonar")[:3], {"error": {"message": "Too many"}})
    assert Till("https://api.perplexity.ai").bill(failed, status=429).cost_nusd == 0


def test_your_own_rates_get_the_premium_and_the_fees():
    till = Till(policy='[prices."claude-*"]\ninput = 1\noutput = 10')
    span = till.bill(claude(usage=US | TWO_SEARCHES))
    assert (span.cost_nusd, span.usage_estimated) == (to_nusd(0.0022 + 0.02), True)


def test_a_deployment_with_a_name_of_its_own_pays_the_fees_of_the_model_that_answers():
    till = Till("https://x.openai.azure.com", policy="[prices.prod]\ninput = 1\noutput = 10")
    *call, answer = responses("prod", tools("web_search"), output=[SEARCH])
    span = till.bill((*call, answer | {"model": "gpt-5"}))
    assert (span.cost_nusd, span.usage_estimated) == (to_nusd(0.002 + 0.01), True)


@pytest.mark.parametrize(
    ("url", "model"),
    [
        ("https://bedrock-mantle.us-east-1.api.aws", "openai.gpt-5.5"),
        ("https://api.openai.com", "ft:gpt-4o-mini-2024-07-18:acme::1"),
    ],
)
def test_a_search_is_charged_for_a_model_whose_name_has_a_prefix(url, model):
    span = Till(url).bill(responses(model, output=[SEARCH]))
    assert span.cost_nusd - span.input_nusd - span.output_nusd == to_nusd(0.01)


def test_a_free_upstream_charges_for_no_tool():
    span = Till().bill(responses(upstream="ollama", output=[SEARCH, IMAGE, CODE], service_tier="scale"))
    assert (span.cost_nusd, span.usage_estimated) == (0, False)
