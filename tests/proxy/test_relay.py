"""The wire, through the real server."""

import asyncio
import gzip
import json
import ssl
import sys

import aiohttp
import brotli
import pytest
import trustme
from aiohttp import web

from proxy import bodies, pipeline
from tests.support.agent import PATHS, Agent, ask
from tests.support.provider import scripted_provider
from tests.support.replies import APIS, Turn, chat
from tests.support.server import KEY, MODEL, spans, until

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TEXT = "é漢🙂\u2028 done"
CODINGS = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}
BUDGET = "[defaults]\nrun_budget_usd = 5"


async def model_span(proxy, trace_id):
    await proxy.idle()
    (span,) = spans(await proxy.run(trace_id), "model")
    return span


@pytest.mark.parametrize("api", APIS)
async def test_a_stream_sent_a_byte_at_a_time_comes_out_the_same_and_is_stored_whole(proxy, provider, api):
    sent = []

    async def script(seen):
        sent.append(b"".join(seen.events(Turn(TEXT, input_tokens=70))).replace(b"\n", b"\r\n"))
        reply = await seen.open_stream()
        for byte in sent[0]:
            await reply.write(bytes([byte]))
            await asyncio.sleep(0)
        return reply

    provider.script = script
    fields = {"stream": True, "stream_options": {"include_usage": True}} if api != "gemini" else {}
    body = json.dumps(Agent(proxy, api, fields=fields).body(), indent=3).encode()
    got = await proxy.post(body, PATHS[api].replace(":generateContent", ":streamGenerateContent?alt=sse"))
    assert (got.body, provider.seen[0].body) == (sent[0], body)
    span = await model_span(proxy, got.trace_id)
    assert (span["input_tokens"], span["output_tokens"], span["usage_estimated"]) == (70, 20, False)
    assert 0 < span["first_token_ms"] <= span["duration_ms"]
    (stored,) = (
        record for record in proxy.server.store.load_run(got.trace_id) if hasattr(record, "reply_key")
    )
    assert proxy.server.store.load_messages([stored.reply_key])[stored.reply_key].text == TEXT


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("coding", CODINGS)
async def test_a_compressed_reply_is_metered_and_agrees_with_its_header(proxy, provider, coding, streamed):
    def script(seen):
        whole, events = chat(Turn(TEXT), seen.json)
        body, kind = (
            (b"".join(events), "text/event-stream")
            if streamed
            else (json.dumps(whole).encode(), "application/json")
        )
        return web.Response(
            body=CODINGS[coding](body), headers={"content-encoding": coding, "content-type": kind}
        )

    provider.script = script
    got = await proxy.post(ask(stream=streamed))
    assert b"done" in got.body and (b"prompt_tokens" in got.body) != streamed
    assert (await model_span(proxy, got.trace_id))["cost_usd"] == 0.0006


@pytest.mark.parametrize("policy", ["", BUDGET])
@pytest.mark.parametrize("coding", ["gzip", "zstd"])
async def test_a_compressed_request_is_read(proxy, provider, coding, policy):
    proxy.set_policy(policy)
    got = await proxy.post(CODINGS[coding](json.dumps(ask()).encode()), headers={"content-encoding": coding})
    (seen,) = provider.seen
    assert seen.json["messages"] == ask()["messages"]
    assert seen.request.headers.get("content-encoding") == (None if policy else coding)
    assert (await model_span(proxy, got.trace_id))["model"] == MODEL


async def test_decoding_stops_at_the_cap_both_ways(proxy, provider, monkeypatch):
    bomb = gzip.compress(b" " * 3_000_000)
    for module in (pipeline, bodies):
        monkeypatch.setattr(module, "MAX_REQUEST_BYTES", 1 << 20)
    assert (await proxy.post(bomb, headers={"content-encoding": "gzip"})).status == 413
    assert (await proxy.post(ask("x" * (1 << 20)))).status == 413
    assert not provider.seen
    proxy.set_policy("[defaults]\nmax_response_bytes = 100_000")
    provider.script = lambda seen: web.Response(body=bomb, headers={"content-encoding": "gzip"})
    assert "max_response_bytes" in (await proxy.post(ask())).error


async def test_what_we_do_not_know_arrives_unchanged_and_we_add_nothing(proxy, provider):
    headers = {"anthropic-beta": "made-up-2031", "user-agent": "mine/1", "x-loop-guard-project": "Crème"}
    body = json.dumps(ask(invented={"a": [1.0]})).encode()
    url = proxy.url("/v1/chat/completions?api-version=2031&x=a%2Fb")
    skipped = ("accept", "accept-encoding", "content-type")
    async with proxy.http.post(
        aiohttp.client.URL(url, encoded=True), data=body, headers=headers, skip_auto_headers=skipped
    ) as reply:
        assert (await proxy.run(reply.headers["x-loop-guard-trace-id"]))["project"] == "crème"
    (seen,) = provider.seen
    assert (seen.body, seen.request.raw_path) == (body, "/v1/chat/completions?api-version=2031&x=a%2Fb")
    assert {name.lower() for name in seen.request.headers} == {
        "host",
        "content-length",
        "anthropic-beta",
        "user-agent",
    }
    assert seen.request.headers["user-agent"] == "mine/1"


@pytest.mark.parametrize("status", [307, 429, 529])
async def test_an_upstreams_error_or_redirect_passes_through_and_costs_nothing(proxy, provider, status):
    headers = {"retry-after": "17", "location": provider.url + "/elsewhere"}
    provider.script = lambda seen: web.json_response(
        {"error": {"message": "busy"}}, status=status, headers=headers
    )
    async with proxy.http.post(proxy.url(PATHS["chat"]), json=ask(), allow_redirects=False) as reply:
        assert (reply.status, reply.headers["retry-after"], len(provider.seen)) == (status, "17", 1)
    run = await proxy.run(reply.headers["x-loop-guard-trace-id"])
    assert (run["state"], run["steps"], run["cost_usd"]) == ("error", 0, 0)


async def test_an_unknown_path_is_unmetered_and_needs_leave_under_a_budget(proxy):
    got = await proxy.post({"prompt": "a cat"}, "/v1/images/generations")
    run = await proxy.run(got.trace_id)
    assert (got.status, run["steps"], run["cost_usd"], len(spans(run, "unmetered"))) == (200, 0, None, 1)
    proxy.set_policy(BUDGET)
    got = await proxy.post({"prompt": "a cat"}, "/v1/images/generations")
    assert got.status == 403 and "allow_unmetered" in got.error
    proxy.provider.script = lambda seen: web.json_response({})
    assert (await proxy.post(ask(), "/v1/messages/count_tokens")).status == 200
    assert (await proxy.http.get(proxy.url("/v1/models"))).status == 200
    proxy.set_policy(BUDGET + '\nallow_unmetered = ["images"]')
    assert (await proxy.post({"prompt": "a cat"}, "/v1/images/generations")).status == 200
    assert (await proxy.post({}, "/v1/audio/speech")).status == 403


async def test_an_unreadable_body_is_relayed_unless_a_budget_applies(proxy, provider):
    provider.script = lambda seen: web.json_response(chat(Turn("Hi."), {"model": MODEL})[0])
    got = await proxy.post(b'{"model": ')
    assert (got.status, provider.seen[0].body) == (200, b'{"model": ')
    (span,) = (record for record in proxy.server.store.load_run(got.trace_id) if hasattr(record, "reply_key"))
    assert (span.kind, span.cost_nusd) == ("unread", 600_000)
    proxy.set_policy(BUDGET)
    assert "cannot be read" in (await proxy.post(b'{"model": ')).error


async def test_a_lone_surrogate_in_a_result_is_priced_and_relayed_under_a_budget(proxy, provider):
    proxy.set_policy(BUDGET)
    provider.play(Turn(calls=[("read", {})]), Turn("Done."))
    agent = Agent(proxy)
    assert (await agent.loop("half \ud83d a pair")).status == 200
    assert provider.seen[1].json["messages"][2]["content"] == "half \ud83d a pair"
    assert (await proxy.run(agent.trace_id))["cost_usd"] == 0.0012


async def test_a_ping_is_relayed_at_once_and_silence_ends_nothing(proxy, provider):
    pinged = asyncio.Event()

    async def script(seen):
        reply = await seen.open_stream()
        await reply.write(b": ping\n\n")
        await pinged.wait()
        await reply.write(b"".join(seen.events(Turn("Hello."))))
        return reply

    provider.script = script
    async with proxy.http.post(proxy.url(PATHS["chat"]), json=ask(stream=True)) as reply:
        assert await reply.content.readline() == b": ping\n"
        await asyncio.sleep(0.3)
        pinged.set()
        assert (await reply.read()).endswith(b"[DONE]\n\n")


async def test_a_hang_up_ends_the_upstream_call_and_is_charged_as_an_estimate(proxy, provider):
    proxy.set_policy("[defaults]\ndaily_budget_usd = 5")

    async def script(seen):
        reply = await seen.open_stream()
        await reply.write(b"".join(seen.events(Turn("Some words of a reply that never ends"))[:3]))
        await asyncio.Event().wait()

    provider.script = script
    async with proxy.http.post(proxy.url(PATHS["chat"]), json=ask(stream=True)) as reply:
        await reply.content.readline()
        reply.close()
    await until(lambda: provider.seen[0].request.transport is None)
    span = await model_span(proxy, reply.headers["x-loop-guard-trace-id"])
    assert (span["outcome"], span["usage_estimated"]) == ("aborted", True)
    assert span["input_tokens"] > 0 < span["output_tokens"] < 30
    (meter,) = await proxy.server.control.budgets()
    assert (meter.held_nusd, meter.spent_nusd) == (0, round(span["cost_usd"] * 1e9))


async def test_a_slow_reader_slows_the_upstream(proxy, provider):
    written = []

    async def script(seen):
        reply = await seen.open_stream()
        for _ in range(600):
            await reply.write(b": " + b"x" * 100_000 + b"\n\n")
            written.append(1)
        return reply

    provider.script = script
    async with proxy.http.post(proxy.url(PATHS["chat"]), json=ask(stream=True)) as reply:
        before = -1
        while before != len(written):
            before = len(written)
            await asyncio.sleep(0.2)
        assert len(written) < 500
        assert len(await reply.read()) == 600 * 100_004


async def test_usage_of_zero_is_zero_and_absent_usage_is_an_estimate(proxy, provider):
    provider.play(Turn("Hi.", input_tokens=0, output_tokens=0))
    span = await model_span(proxy, (await proxy.post(ask())).trace_id)
    assert (span["cost_usd"], span["usage_estimated"]) == (0, False)
    provider.script = lambda seen: web.json_response(chat(Turn("Hi there."), seen.json)[0] | {"usage": None})
    span = await model_span(proxy, (await proxy.post(ask())).trace_id)
    assert span["cost_usd"] > 0 and span["usage_estimated"]


async def test_an_upstream_that_rejects_our_usage_option_gets_the_original(proxy, provider):
    rejection = {"error": {"message": "Unrecognized request argument supplied: stream_options"}}
    provider.script = lambda seen: (
        web.json_response(rejection, status=400) if "stream_options" in seen.json else Turn("Hi.")
    )
    got = await proxy.post(ask(stream=True))
    assert (got.status, provider.seen[-1].json) == (200, ask(stream=True))


@pytest.mark.parametrize("api", APIS)
async def test_a_cut_is_the_same_on_every_step_after_a_restart_and_a_new_limit(proxy, provider, api):
    proxy.set_policy("[defaults]\nmax_tool_result_chars = 4000")
    provider.script = lambda seen: Turn(calls=[("read", {"page": len(provider.seen)})])
    agent = Agent(proxy, api)
    await agent.loop("head " + "é lorem " * 12_500 + "tail", 1)
    for change in ("", "restart", "[defaults]\nmax_tool_result_chars = 500", "[defaults]"):
        await proxy.restart() if change == "restart" else change and proxy.set_policy(change)
        await agent.loop(lambda name, arguments: f"page {arguments}", 5)
    field = {"responses": "input", "gemini": "contents"}.get(api, "messages")
    (sent,) = {json.dumps(seen.json[field][2], ensure_ascii=False) for seen in provider.seen[1:]}
    assert len(provider.seen) == 21 and 3800 < len(sent) < 4200
    assert all(word in sent for word in ("head", "truncated", "tail"))
    assert (await proxy.run(agent.trace_id))["steps"] == 21


@pytest.mark.parametrize(("api", "field"), [("chat", "type"), ("anthropic", "type"), ("gemini", "status")])
async def test_an_unreachable_upstream_is_a_502_that_names_the_cause(proxy, unused_tcp_port, api, field):
    proxy.set_policy(f'[upstreams.down]\nurl = "http://127.0.0.1:{unused_tcp_port}"')
    got = await Agent(proxy, api, upstream="down").step()
    assert (got.status, "connection refused" in got.error, field in got.json["error"]) == (502, True, True)
    assert (await proxy.run(got.trace_id))["cost_usd"] == 0


@pytest.mark.reverse_only
async def test_an_unknown_upstream_lists_the_known_ones(proxy):
    got = await proxy.post(ask(), upstream="v1")
    assert got.status == 404 and "anthropic" in got.error and "mock" in got.error


async def test_a_websocket_is_sent_back_to_http(proxy):
    with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
        await proxy.http.ws_connect(proxy.url("/v1/responses"))
    assert caught.value.status == 426


@pytest.mark.parametrize("trusted", [False, True])
async def test_tls_is_verified_and_connections_are_pooled(unstarted, tmp_path, trusted):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    async with scripted_provider(context) as secure:
        peers = set()
        secure.script = lambda seen: (
            peers.add(seen.request.transport.get_extra_info("peername")) or Turn("Hi.")
        )
        unstarted.write_policy(f'[upstreams.secure]\nurl = "{secure.url}"')
        await unstarted.spawn(SSL_CERT_FILE=str(tmp_path / "ca.pem"))
        replies = [await unstarted.post(ask(), upstream="secure") for _ in range(3)]
    if trusted:
        assert ([got.status for got in replies], len(peers)) == ([200] * 3, 1)
    else:
        assert "certificate" in replies[0].error and not secure.seen


async def test_a_key_is_written_nowhere(unstarted, provider, unused_tcp_port):
    proxy = unstarted
    proxy.write_policy(
        f'[defaults]\nmax_steps = 2\n[upstreams.down]\nurl = "http://127.0.0.1:{unused_tcp_port}"'
    )
    await proxy.spawn()
    provider.play(Turn(calls=[("curl", {"key": KEY})]))
    agent = Agent(proxy, task=f"My key is {KEY}")
    assert (await agent.loop(f"OPENAI_API_KEY={KEY}")).status == 403
    provider.script = lambda seen: web.json_response({"error": {"message": f"Bad key {KEY}"}}, status=401)
    for upstream in ("mock", "down"):
        got = await proxy.post(
            ask(), f"{PATHS['chat']}?key={KEY}", {"authorization": "none"}, upstream=upstream
        )
    assert KEY not in got.error
    reader, writer = await asyncio.open_connection("127.0.0.1", proxy.addresses.proxy_url.rpartition(":")[2])
    writer.write(f"GET /mock/v1?key={KEY} NONSENSE\r\n\r\n".encode())
    assert b" 400 " in await reader.readline()
    writer.close()
    assert KEY not in json.dumps([await proxy.run(run["trace_id"]) for run in await proxy.runs()])
    _, exported, _ = await proxy.command("export", "runs")
    assert "My key is" in exported and KEY not in exported
    assert not [
        path
        for path in proxy.data_dir.parent.rglob("*")
        if path.is_file() and KEY.encode() in path.read_bytes()
    ]
