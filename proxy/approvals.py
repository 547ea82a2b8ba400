"""Replies that are held until a person decides, and the requests that wait for them.

A reply is paid for once. A client that gives up and sends its request again joins the same hold, and
gets the same reply, for as long as the decision is open or the approved reply has not been fetched.
"""

import asyncio
import secrets
from dataclasses import dataclass, field

from dashboard.control import Approval
from loop_guard import tool_rules
from loop_guard.arrival import Arrival, Incoming
from loop_guard.calls import Reply
from loop_guard.engine import Engine
from loop_guard.grouping import links
from loop_guard.guards.verdict import Verdict
from loop_guard.records import Audit, EventKind
from loop_guard.settle import Settled
from loop_guard.tool_rules import Ruling
from proxy.clock import now_us
from proxy.refusals import Answer

SILENCE_S = 50.0
"""How long a waiting stream gets nothing. Clients bear 55 s."""
KEPT_S = 900
"""An approved reply waits this long for a client that had given up."""


@dataclass(eq=False, kw_only=True)
class Held:
    arrival: Arrival
    ruling: Ruling
    answer: Answer
    reply_id: str
    shown: Approval
    timer: asyncio.TimerHandle
    refusal: Verdict | None = None
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    clients: int = 0
    """Those that wait for it now."""


def _request_key(incoming: Incoming) -> tuple[str, str, int]:
    caller = incoming.caller
    credential = links.hash63("\0".join(caller.credentials))
    return caller.run_id, caller.session, links.retry_link(caller.project, incoming.request, credential)


class Approvals:
    def __init__(self, engine: Engine) -> None:
        self.silence_s = SILENCE_S
        self._engine = engine
        self._held: dict[str, Held] = {}
        self._by_request: dict[tuple[str, str, int], list[Held]] = {}

    def check(self, arrival: Arrival, reply: Reply, answer: Answer) -> Held | Verdict | None:
        """None lets the reply through. A verdict has stopped the run."""
        run = arrival.run
        ruling = tool_rules.rule_on(arrival.policy, tool_rules.calls_in(reply.message), run.tools_used)
        if ruling is None:
            return None
        if ruling.action == "deny":
            return self._stop(arrival, ruling, ruling.reason)
        timeout_s, since_us, ref = arrival.policy.approval_timeout_seconds, now_us(), secrets.token_hex(4)
        shown = Approval(
            id=ref,
            trace_id=run.trace_id,
            project=run.project,
            step=run.steps,
            calls=ruling.calls,
            reason=ruling.reason,
            since_us=since_us,
            deadline_us=since_us + int(timeout_s * 1e6),
        )
        timer = asyncio.get_running_loop().call_later(timeout_s, self._time_out, ref)
        held = self._held[ref] = Held(
            arrival=arrival, ruling=ruling, answer=answer, reply_id=reply.id, shown=shown, timer=timer
        )
        self._by_request.setdefault(_request_key(arrival.incoming), []).append(held)
        run.visitors += 1
        self._tell(arrival, "wait", ruling, ruling.reason, ref)
        return held

    def observe(self, arrival: Arrival, settled: Settled | None) -> None:
        """Where rules are only observed, replies are not withheld, and are looked at afterwards."""
        policy = arrival.policy
        if policy.mode == "observe" and policy.tools and settled and settled.reply:
            calls = tool_rules.calls_in(settled.reply.message)
            if ruling := tool_rules.rule_on(policy, calls, arrival.run.tools_used):
                self._tell(arrival, "would_stop", ruling, ruling.reason)

    def resent(self, incoming: Incoming) -> Held | None:
        if not self._by_request:
            return None
        holds = self._by_request.get(_request_key(incoming), ())
        # With no id and no history, a request whose twin still waits may be another user's.
        known = incoming.caller.run_id or incoming.caller.session
        return next((held for held in holds if known or held.arrival.tip or not held.clients), None)

    def outcome(self, held: Held) -> Verdict | None:
        """Once it is decided: why the client may not have the reply, if it may not."""
        self._forget(held)
        return held.refusal or self._engine.by_a_person(held.arrival.run)

    def waiting(self) -> list[Approval]:
        return [held.shown for held in self._held.values() if not held.decided.is_set()]

    def decide(self, ref: str, approve: bool, via: str) -> bool:
        held = self._held.get(ref)
        if held is None or held.decided.is_set():
            return False
        run, tools = held.arrival.run, ", ".join(call.name for call in held.ruling.calls)
        action = "approve" if approve else "deny"
        held.arrival.facts.append(Audit(run.trace_id, run.project, now_us(), action, via, f"{ref}: {tools}"))
        if approve:
            held.timer.cancel()
            held.timer = asyncio.get_running_loop().call_later(KEPT_S, self._forget, held)
            self._tell(held.arrival, "approve", held.ruling, "A person approved the call.", ref)
            held.decided.set()
        else:
            self._deny(held, "A person denied it.")
        return True

    def deny_stopped(self) -> None:
        for held in list(self._held.values()):
            if not held.decided.is_set() and (verdict := self._engine.by_a_person(held.arrival.run)):
                self._deny(held, "The run was stopped meanwhile.", verdict)

    def close(self) -> None:
        """A held reply is not kept across a restart. Its client is told to ask again."""
        for held in list(self._held.values()):
            if not held.decided.is_set():
                why = "loop-guard shut down before a person decided."
                self._deny(held, why, Verdict(rule="tools", action="wait", message=why))

    def _time_out(self, ref: str) -> None:
        held = self._held[ref]
        self._deny(held, f"Nobody approved it within {held.arrival.policy.approval_timeout_seconds:g} s.")

    def _deny(self, held: Held, why: str, verdict: Verdict | None = None) -> None:
        self._tell(held.arrival, "deny", held.ruling, why, held.shown.id)
        held.refusal = verdict or self._stop(held.arrival, held.ruling, f"{held.ruling.reason} {why}")
        held.decided.set()
        self._forget(held)

    def _stop(self, arrival: Arrival, ruling: Ruling, message: str) -> Verdict:
        self._tell(arrival, "stop", ruling, message)
        self._engine.expect_retry(arrival)
        remedy = "Run `loop-guard resume RUN`, and the model is asked again."
        return Verdict(rule="tools", message=message, remedy=remedy)

    def _tell(self, arrival: Arrival, kind: EventKind, ruling: Ruling, message: str, ref: str = "") -> None:
        verdict = Verdict(rule="tools", message=message, subject=ruling.calls[0].name)
        event = self._engine.tell(arrival, kind, verdict, now_us())
        event.excerpt, event.ref = ruling.calls[0].arguments, ref
        self._engine.write(arrival)

    def _forget(self, held: Held) -> None:
        if self._held.pop(held.shown.id, None):
            held.timer.cancel()
            held.arrival.run.visitors -= 1
            key = _request_key(held.arrival.incoming)
            self._by_request[key].remove(held)
            if not self._by_request[key]:
                del self._by_request[key]
