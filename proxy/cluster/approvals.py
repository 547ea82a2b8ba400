"""A held reply stays with the server that got it. The hub asks that one, as does whoever gets a resend.

The others deny the held replies of a server that is silent past its lease. So a reply has the decision that
reaches Redis first, and an approved one goes only when Redis has said that the approval was that.
"""

from contextlib import suppress

from msgspec import Struct

from collector.store import StoreError
from dashboard.control import Approval
from loop_guard.arrival import Arrival, Incoming
from loop_guard.engine import Engine
from loop_guard.guards.verdict import Verdict
from loop_guard.hashes import hash63
from loop_guard.tool_rules import Ruling
from proxy.approvals import KEPT_S, Approvals, Held, RequestKey, request_key
from proxy.cluster.post import ALL, Post
from proxy.cluster.runs import SharedRuns
from proxy.refusals import Answer, refusal, withheld
from proxy.wire.base import Wire

LISTING_S = 5.0
HURRIED_LISTING_S = 1.0
"""Every page has the list, so a server that has missed one is not waited for as long until it answers."""
_LAPSED = Verdict(
    rule="tools", action="wait", message="The proxy that held the reply lost touch with its cluster."
)


class Outcome(Struct):
    trace_id: str
    verdict: Verdict | None
    answer: Answer


def _link(key: RequestKey) -> int:
    return hash63(f"held\0{key!r}")


class SharedApprovals(Approvals):
    def __init__(self, engine: Engine, runs: SharedRuns, post: Post) -> None:
        super().__init__(engine)
        self._runs, self._post = runs, post
        post.handlers |= {"waiting": self._list, "decide": self._decide, "join": self._join}

    async def waiting_anywhere(self) -> list[Approval]:
        within_s = LISTING_S if self._post.all_answered.get("waiting", True) else HURRIED_LISTING_S
        try:
            lists = await self._post.ask(ALL, "waiting", list[Approval], within_s=within_s)
        except StoreError:
            return self.waiting()
        return sorted([shown for listed in lists for shown in listed], key=lambda shown: shown.since_us)

    async def decide_anywhere(self, ref: str, approve: bool, via: str) -> bool:
        return any(await self._post.ask(ALL, "decide", bool, ref, approve, via))

    async def held_elsewhere(self, incoming: Incoming, wire: Wire, stop_status: int) -> Answer | None:
        """If another server holds the reply to this very request, waits there for the decision."""
        key = request_key(incoming)
        with suppress(StoreError):
            for node in await self._runs.find([_link(key)], incoming.caller.project):
                for joined in await self._post.ask(node, "join", list[Outcome], key, within_s=None):
                    if joined:
                        return _answer(joined[0], wire, stop_status)
        return None

    async def review(self) -> None:
        """Refuses what was denied in our name, and lets go what is approved. Raises `StoreError`."""
        holds = [(held, held.approved) for held in self._held.values() if not held.decided.is_set()]
        if not holds:
            return
        # The channel keeps order, so Redis has these approvals before it answers.
        reaped = await self._runs.channel.ask({"op": "reaped", "refs": [held.shown.id for held, _ in holds]})
        for (held, approved), denied in zip(holds, reaped, strict=True):
            if held.decided.is_set():
                continue
            if denied:
                self._refuse(held, _LAPSED.message, _LAPSED)
            elif approved:
                super()._approved(held)

    def _approved(self, held: Held) -> None:
        """It waits for `review`."""

    def _hold(self, arrival: Arrival, ruling: Ruling, answer: Answer, reply_id: str) -> Held:
        held = super()._hold(arrival, ruling, answer, reply_id)
        kept_ms = int((arrival.policy.approval_timeout_seconds + KEPT_S) * 1000)
        self._runs.channel.tell({"op": "link", "links": [str(_link(held.key))], "kept_ms": kept_ms})
        return held

    async def _list(self) -> list[Approval]:
        return self.waiting()

    async def _decide(self, ref: str, approve: bool, via: str) -> bool:
        held = self._held.get(ref)
        if held is None or not self.decide(ref, approve, via):
            return False
        await self.review()
        return held.refusal is not _LAPSED

    async def _join(self, key: list[str | int]) -> list[Outcome]:
        """Empty when this server no longer holds it."""
        held = self.held_for(tuple(key))
        if held is None:
            return []
        verdict, answer = await self.outcome(held), held.answer
        headers = [(str(name), value) for name, value in answer.headers]  # multidict has a str of its own
        return [Outcome(held.shown.trace_id, verdict, Answer(answer.status, answer.body, headers))]


def _answer(outcome: Outcome, wire: Wire, stop_status: int) -> Answer:
    if outcome.verdict is None:
        return outcome.answer
    status, code, message, headers = withheld(outcome.verdict, outcome.answer, outcome.trace_id, stop_status)
    answer = refusal(wire, status, code, message)
    answer.headers += headers
    return answer
