"""Replies that are held until a person decides, and the requests that wait for them.

A reply is paid for once. A client that gives up and sends its request again joins the same hold, and
gets the same reply, for as long as the decision is open or the approved reply has not been fetched.
"""

import asyncio
import secrets
from dataclasses import dataclass, field

from collector.clock import now_us
from dashboard.control import Approval
from loop_guard import tool_rules
from loop_guard.arrival import Arrival, Incoming
from loop_guard.calls import Reply, ToolCall
from loop_guard.capture import masked
from loop_guard.engine import Engine
from loop_guard.grouping import links
from loop_guard.guards.verdict import Verdict
from loop_guard.hashes import hash63
from loop_guard.records import Audit, EventKind
from loop_guard.settle import Settled
from loop_guard.tool_rules import Ruling
from proxy.refusals import Answer

SILENCE_S = 50.0
"""How long a waiting stream gets nothing. Clients bear 55 s."""
KEPT_S = 900
"""An approved reply waits this long for a client that had given up."""
MAX_HELD = 1_000
MAX_HELD_BYTES = 256 << 20
"""Of requests and replies together."""
MAX_REPLY_IDS = 20_000

_SHUT_DOWN = Verdict(rule="tools", action="wait", message="loop-guard shut down before a person decided.")
_TAKEN = Verdict(rule="tools", action="wait", message="The approved reply went to a later copy of this call.")

RequestKey = tuple[str | int, ...]


@dataclass(eq=False, kw_only=True)
class Held:
    arrival: Arrival
    key: RequestKey
    ruling: Ruling
    answer: Answer
    reply_id: str
    shown: Approval
    timer: asyncio.TimerHandle
    approved: bool = False
    refusal: Verdict | None = None
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the decision is final."""
    clients: list[object] = field(default_factory=list)
    """Those that wait for it now, oldest first."""


def request_key(incoming: Incoming) -> RequestKey:
    """Gemini asks for a stream in the path, so the body alone does not tell."""
    caller, request = incoming.caller, incoming.request
    link = links.retry_link(caller.project, request, hash63("\0".join(caller.credentials)))
    return caller.run_id, caller.session, incoming.upstream_name, request.reader.name, request.stream, link


def _size(arrival: Arrival, answer: Answer) -> int:
    return len(arrival.request.body) + len(answer.body)


class Approvals:
    def __init__(self, engine: Engine) -> None:
        self.silence_s = SILENCE_S
        self._engine = engine
        self._held: dict[str, Held] = {}
        self._held_bytes = 0
        self._by_request: dict[RequestKey, list[Held]] = {}
        self._released: dict[str, bool] = {}
        """By the provider's id: whether a reply that was checked reached its client."""
        self._closed = False

    def bars_background(self, arrival: Arrival) -> Verdict | None:
        """Before a background call is paid for: why its reply could never be let through."""
        if not tool_rules.enforced(arrival.policy):
            return None
        verdict = Verdict(
            rule="tools",
            message="The project has tool rules, and they cannot be checked on a background response.",
            remedy="Send the call without `background`.",
        )
        self._engine.stop(arrival, verdict, now_us())
        self._engine.expect_retry(arrival)
        return verdict

    def may_fetch(self, project: str, reply_id: str) -> bool:
        """The provider keeps a reply that we withheld. One that we do not know may be such a reply."""
        released = self._released.get(reply_id)
        return not tool_rules.enforced(self._engine.config.policy(project)) if released is None else released

    def check(self, arrival: Arrival, reply: Reply, step: int, answer: Answer) -> Held | Verdict | None:
        """None lets the reply through."""
        outcome = self._engine.by_a_person(arrival.run) or self._by_the_rules(arrival, reply, step, answer)
        self._note(reply.id, released=outcome is None)
        return outcome

    def observe(self, arrival: Arrival, settled: Settled | None) -> None:
        """Where rules are only observed, replies are not withheld, and are looked at afterwards."""
        policy = arrival.policy
        if policy.mode == "observe" and settled and settled.reply and tool_rules.has_rules(policy):
            ruling = tool_rules.rule_on_reply(arrival, settled.reply.message, settled.span.step)
            if ruling:
                self._tell(arrival, "would_stop", ruling, ruling.reason)

    def resent(self, incoming: Incoming) -> Held | None:
        return self.held_for(request_key(incoming)) if self._by_request else None

    def held_for(self, key: RequestKey) -> Held | None:
        holds, (run_id, session, *_) = self._by_request.get(key, ()), key
        # With no id and no history, a request whose twin still waits may be another user's.
        known = run_id or session
        return next((held for held in holds if known or held.arrival.tip or not held.clients), None)

    async def outcome(self, held: Held) -> Verdict | None:
        """Waits for the decision. Gives why this client may not have the reply, if it may not.

        One approval lets one reply through. The newest client gets it: the others have likely given up.
        """
        held.clients.append(me := object())
        try:
            await held.decided.wait()
            if held.refusal:
                return held.refusal
            if held.clients[-1] is not me or not self._forget(held):
                return _TAKEN
        finally:
            held.clients.remove(me)
        stopped = self._engine.by_a_person(held.arrival.run)
        self._note(held.reply_id, released=stopped is None)
        return stopped

    def waiting(self) -> list[Approval]:
        return [held.shown for held in self._undecided()]

    def decide(self, ref: str, approve: bool, via: str) -> bool:
        held = self._held.get(ref)
        if held is None or held.approved:
            return False
        if approve:
            held.approved = True
            held.timer.cancel()
            self._audit(held, "approve", via)
            self._tell(held.arrival, "approve", held.ruling, "A person approved the call.", ref)
            self._approved(held)
        else:
            self._deny(held, "A person denied it.", via)
        return True

    def deny_stopped(self) -> None:
        for held in self._undecided():
            if verdict := self._engine.by_a_person(held.arrival.run):
                self._refuse(held, "The run was stopped meanwhile.", verdict)
                self._engine.stop(held.arrival, verdict, now_us())

    def close(self) -> None:
        """A held reply is not kept across a restart. Its client is told to ask again."""
        self._closed = True
        for held in self._undecided():
            self._refuse(held, _SHUT_DOWN.message, _SHUT_DOWN)

    def _undecided(self) -> list[Held]:
        return [held for held in self._held.values() if not held.approved]

    def _approved(self, held: Held) -> None:
        """Lets the reply go."""
        held.timer = asyncio.get_running_loop().call_later(KEPT_S, self._forget, held)
        held.decided.set()

    def _by_the_rules(
        self, arrival: Arrival, reply: Reply, step: int, answer: Answer
    ) -> Held | Verdict | None:
        ruling = tool_rules.rule_on_reply(arrival, reply.message, step)
        if ruling is None:
            return None
        if ruling.action == "deny":
            return self._stop(arrival, ruling)
        if self._closed:
            return _SHUT_DOWN
        if len(self._held) >= MAX_HELD or self._held_bytes + _size(arrival, answer) > MAX_HELD_BYTES:
            room = f"{MAX_HELD:,} replies or {MAX_HELD_BYTES >> 20} MiB"
            return self._stop(arrival, ruling, f"No more than {room} can wait at once.")
        return self._hold(arrival, ruling, answer, reply.id)

    def _hold(self, arrival: Arrival, ruling: Ruling, answer: Answer, reply_id: str) -> Held:
        run, timeout_s, since_us = arrival.run, arrival.policy.approval_timeout_seconds, now_us()
        credentials = arrival.incoming.caller.credentials
        shown = Approval(
            id=secrets.token_hex(6),
            trace_id=run.trace_id,
            project=run.project,
            step=run.steps,
            calls=[ToolCall(call.full_name, masked(call.arguments, credentials)) for call in ruling.calls],
            reason=ruling.reason,
            since_us=since_us,
            deadline_us=since_us + int(timeout_s * 1e6),
        )
        why = f"Nobody approved it within {timeout_s:g} s."
        held: Held = Held(
            arrival=arrival,
            key=request_key(arrival.incoming),
            ruling=ruling,
            answer=answer,
            reply_id=reply_id,
            shown=shown,
            timer=asyncio.get_running_loop().call_later(timeout_s, lambda: self._deny(held, why, "timeout")),
        )
        self._held[shown.id] = held
        self._by_request.setdefault(held.key, []).append(held)
        self._held_bytes += _size(arrival, answer)
        run.visitors += 1
        self._tell(arrival, "wait", ruling, ruling.reason, shown.id)
        return held

    def _deny(self, held: Held, why: str, via: str) -> None:
        self._audit(held, "deny", via)
        self._refuse(held, why, _denial(held.ruling, why))
        self._stop(held.arrival, held.ruling, why)

    def _refuse(self, held: Held, why: str, verdict: Verdict) -> None:
        self._tell(held.arrival, "deny", held.ruling, why, held.shown.id)
        self._engine.expect_retry(held.arrival)
        held.refusal = verdict
        held.decided.set()
        self._forget(held)

    def _stop(self, arrival: Arrival, ruling: Ruling, why: str = "") -> Verdict:
        verdict = _denial(ruling, why)
        self._tell(arrival, "stop", ruling, verdict.message)
        self._engine.expect_retry(arrival)
        self.deny_stopped()
        return verdict

    def _audit(self, held: Held, action: str, via: str) -> None:
        run, detail = held.arrival.run, f"{held.shown.id}: {tool_rules.names(held.ruling.calls)}"
        held.arrival.facts.append(Audit(run.trace_id, run.project, now_us(), action, via, detail))

    def _tell(self, arrival: Arrival, kind: EventKind, ruling: Ruling, message: str, ref: str = "") -> None:
        verdict = Verdict(rule="tools", message=message, subject=ruling.subject)
        event = self._engine.tell(arrival, kind, verdict, now_us())
        event.excerpt, event.ref = ruling.calls[0].arguments, ref
        self._engine.write(arrival)

    def _note(self, reply_id: str, released: bool) -> None:
        if reply_id:
            self._released[reply_id] = released
            if len(self._released) > MAX_REPLY_IDS:
                del self._released[next(iter(self._released))]

    def _forget(self, held: Held) -> bool:
        """False when it was gone already."""
        if self._held.pop(held.shown.id, None) is None:
            return False
        held.timer.cancel()
        held.arrival.run.visitors -= 1
        self._held_bytes -= _size(held.arrival, held.answer)
        self._by_request[held.key].remove(held)
        if not self._by_request[held.key]:
            del self._by_request[held.key]
        return True


def _denial(ruling: Ruling, why: str) -> Verdict:
    remedy = "Run `loop-guard resume RUN`, and the model is asked again."
    return Verdict(rule="tools", message=f"{ruling.reason} {why}".strip(), remedy=remedy)
