"""Turns the end of a call into its span: usage, cost, the tool calls asked for, and links onward."""

import logging

from msgspec import Struct
from msgspec.structs import replace

from loop_guard import estimate, text_actions, tool_rules
from loop_guard.arrival import Arrival
from loop_guard.calls import Message, Reply, Usage
from loop_guard.grouping import links
from loop_guard.grouping.search import TASK_MIN_CHARS
from loop_guard.history import stored_form
from loop_guard.intake import note_content
from loop_guard.prices import PriceBook
from loop_guard.records import AskedCall, ModelSpan, Outcome
from loop_guard.run_ids import new_span_id, read_traceparent
from loop_guard.toolsets import parse_arguments, strings_in

UNSEEN_TOKENS_PER_S = 80
"""How fast a model is taken to have written a reply of which we saw nothing."""
NOT_BEGUN_MS = 2000
"""A connection that broke sooner than this, with no reply, is taken to have cost nothing."""
LAST_WORDS = ("final_answer", "final_result", "attempt_completion")
"""Tools through which agents hand in their answer. No result follows."""
MAX_TASK_LINKS = 64

_log = logging.getLogger(__name__)


class Ending(Struct, kw_only=True):
    outcome: Outcome
    duration_ms: float
    status: int = 0
    """The upstream's. Zero when it never answered."""
    reply: Reply | None = None
    first_token_ms: float | None = None
    error: str = ""
    sent: bool = True
    """False when the request certainly never reached the upstream."""
    retry_after_s: float | None = None


class Settled(Struct):
    span: ModelSpan
    reply: Reply | None
    argument_errors: dict[int, str] = {}
    """By the call's place in the reply."""
    task_links: list[int] = []


def settle(arrival: Arrival, ending: Ending, prices: PriceBook) -> Settled:
    try:
        return _settle(arrival, ending, prices)
    except Exception as error:  # its words may quote a user's text
        problem = f"loop-guard failed to read the reply ({type(error).__name__}), and kept only its usage."
        _log.error("Run %s: %s", arrival.run.trace_id, problem)
        bare = ending.reply and Reply(message=Message("assistant"), usage=ending.reply.usage)
        return _settle(arrival, replace(ending, reply=bare, error=problem), prices)


def _settle(arrival: Arrival, ending: Ending, prices: PriceBook) -> Settled:
    run, incoming, request, reply = arrival.run, arrival.incoming, arrival.request, ending.reply
    span = ModelSpan(
        run.trace_id,
        run.project,
        arrival.at_us,
        span_id=arrival.span_id,
        agent=arrival.agent.number,
        turn=arrival.agent.turn,
        new_turn=arrival.new_turn,
        compacted=arrival.compacted,
        kind=incoming.kind,
        api=request.reader.name,
        upstream=incoming.upstream_name,
        path=incoming.path,
        model=(reply and reply.model) or request.model,
        stream=request.stream,
        duration_ms=ending.duration_ms,
        first_token_ms=ending.first_token_ms,
        status=ending.status,
        outcome=ending.outcome,
        error=ending.error or (reply.error if reply else "") or incoming.problem,
        output_limit=arrival.hold.output_limit if arrival.hold else None,
        prompt_keep=min(arrival.keep, len(arrival.agent.keys)),
        system_key=arrival.system_key,
        tools_key=arrival.toolset.key if arrival.toolset else b"",
        asked_tokens=arrival.input_tokens,
    )
    if span.model != request.model:
        span.asked_model = request.model
    if reply and links.is_unique(reply.id):
        span.reply_id = reply.id
    if incoming.caller.traceparent:
        span.traceparent = "-".join(read_traceparent(incoming.caller.traceparent) or ())
    settled = Settled(span, reply)
    if incoming.kind == "unmetered":
        return settled
    agent, keep = arrival.agent, span.prompt_keep
    if not agent.is_at(arrival.tip) and arrival.keys[:keep] != agent.keys[:keep]:
        span.prompt_keep = 0  # another call of this agent ended while this one was in flight
    span.prompt_added = b"".join(arrival.keys[span.prompt_keep :])
    _charge(span, arrival, ending, prices)
    if reply and ending.status < 400:
        _read_reply(settled, arrival, reply)
    if reply and ending.outcome == "ok":
        _count_step(span, arrival, reply)
    else:
        span.links = (links.retry_link(run.project, request, arrival.credential),)
    return settled


def _usage(arrival: Arrival, ending: Ending) -> tuple[Usage, bool]:
    """And whether it is an estimate."""
    reply = ending.reply
    if reply and reply.usage and reply.usage_final:
        return reply.usage, False
    written = ""
    if reply:
        calls = [call.name + call.arguments for call in reply.message.calls]
        written = "".join([reply.reasoning, reply.message.text, *calls])
    if ending.outcome == "error" and not written and not (reply and reply.usage):
        provider_said_so = ending.status >= 300 or bool(reply and reply.error)
        if provider_said_so or (not ending.status and ending.duration_ms < NOT_BEGUN_MS):
            return Usage(), False
    if not ending.sent:
        return Usage(), False
    output = estimate.text_tokens(written)
    if not written and arrival.request.kind != "embed" and ending.outcome != "ok":
        output = int(ending.duration_ms / 1000 * UNSEEN_TOKENS_PER_S)
    elif ending.outcome != "ok" and (silent_ms := ending.first_token_ms or 0) > NOT_BEGUN_MS:
        output += int(silent_ms / 1000 * UNSEEN_TOKENS_PER_S)  # most models think without showing it
    if arrival.hold and arrival.hold.output_tokens:
        output = min(output, arrival.hold.output_tokens * arrival.request.choices)
    usage = reply.usage if reply and reply.usage else Usage(arrival.input_tokens)
    usage.output_tokens = max(usage.output_tokens, output)
    return usage, True


def _charge(span: ModelSpan, arrival: Arrival, ending: Ending, prices: PriceBook) -> None:
    usage, span.usage_estimated = _usage(arrival, ending)
    span.input_tokens, span.output_tokens = usage.input_tokens, usage.output_tokens
    span.cache_read_tokens, span.cache_write_tokens = usage.cache_read_tokens, usage.cache_write_tokens
    span.reasoning_tokens = usage.reasoning_tokens
    request, reply = arrival.request, ending.reply or Reply(message=Message("assistant"))
    cost = prices.cost_of(arrival.incoming.upstream, request.model, reply, usage, span.at_us, request)
    if cost:
        span.usage_estimated |= cost.estimated
        span.cost_nusd, span.cost_source = cost.total_nusd, cost.source
        span.input_nusd, span.output_nusd = cost.input_nusd, cost.output_nusd
        span.cache_read_nusd, span.cache_write_nusd = cost.cache_read_nusd, cost.cache_write_nusd
    if arrival.saved_tokens and usage.input_tokens:
        span.saved_tokens = arrival.saved_tokens
        input_nusd = span.input_nusd + span.cache_read_nusd + span.cache_write_nusd
        span.saved_nusd = input_nusd * arrival.saved_tokens // usage.input_tokens


def _read_reply(settled: Settled, arrival: Arrival, reply: Reply) -> None:
    span, toolset = settled.span, arrival.toolset
    span.finish, span.finish_reason = reply.finish, reply.finish_reason
    span.reply_key, body = stored_form(reply.message)
    note_content(arrival, span.reply_key, body)
    if reply.reasoning:
        span.reasoning_key, body = stored_form(Message("reasoning", reply.reasoning))
        note_content(arrival, span.reasoning_key, body)
    asked = []
    for position, call in enumerate(reply.message.calls):
        arguments = parse_arguments(call)
        validation, problem = (
            toolset.validate(call.name, arguments, call.group) if toolset else ("unchecked", "")
        )
        asked.append(AskedCall(new_span_id(), call.name, call.id, validation))
        if problem:
            settled.argument_errors[position] = problem
        if len(call.arguments) > TASK_MIN_CHARS and len(settled.task_links) < MAX_TASK_LINKS:
            for text in set(strings_in(arguments)):
                if len(text) >= TASK_MIN_CHARS:
                    settled.task_links.append(links.task_link(span.project, text))
    span.calls = tuple(asked)


def _count_step(span: ModelSpan, arrival: Arrival, reply: Reply) -> None:
    run, agent, message = arrival.run, arrival.agent, reply.message
    span.step = run.steps + 1
    if arrival.new_turn and agent.kind not in ("sub", "side"):
        span.turn = run.turns + 1
    if message.calls:
        tool_rules.note_groups(run.tools_used, message.calls, span.step)
        span.continues = not [call for call in message.calls if call.name.startswith(LAST_WORDS)]
    elif agent.acts_in_text:
        actions = text_actions.find_actions(message.text)
        span.continues = any("final_answer" not in action.name + action.arguments for action in actions)
    asker = links.Asker(run.project, arrival.setting, arrival.credential)
    span.links, span.resume_state = links.left_by(asker, arrival.history, reply, arrival.aside, arrival.media)
    if tool_rules.enforced(arrival.policy) and tool_rules.rule_on_reply(arrival, message, span.step):
        # The client may never get this reply, and would then send the same request again.
        span.links += (links.retry_link(run.project, arrival.request, arrival.credential),)
