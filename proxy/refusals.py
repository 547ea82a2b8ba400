"""The replies that we write ourselves, in the provider's own error shape."""

from msgspec import Struct

from loop_guard.arrival import Arrival
from loop_guard.guards.verdict import Verdict
from loop_guard.run_ids import FLAGS, own_limit
from proxy.wire.base import Wire

RETRY_AFTER_S = 5


class RefusedError(Exception):
    """A request that is turned away before it is a call."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Answer(Struct):
    """A whole reply."""

    status: int
    body: bytes
    headers: list[tuple[str, str]]


def refusal(wire: Wire, status: int, code: str, message: str) -> Answer:
    headers = [("content-type", "application/json"), ("x-should-retry", "true" if status >= 500 else "false")]
    if status == 503:
        headers.append(("retry-after", str(RETRY_AFTER_S)))
    return Answer(status, wire.error_body(status, code, _calm(message)), headers)


def stop_message(verdict: Verdict, trace_id: str, origin: str = "") -> str:
    remedy = verdict.remedy.replace("resume RUN", f"resume {trace_id[:12]}")
    return _calm(
        f"loop-guard stopped run {trace_id[:12]} ({verdict.rule}). {verdict.message} "
        f"{origin}Your API key is fine. To go on: {remedy}"
    )


def origin_of_limit(rule: str, arrival: Arrival) -> str:
    """A sentence for `stop_message`, when the limit in force is not the policy's."""
    limit = own_limit(rule, arrival.incoming.caller.run_id)
    if limit is None or limit != getattr(arrival.policy, rule):
        return ""
    return f"Here {rule} comes from `loop-guard run {FLAGS[rule]}`, and no policy can raise it. "


def withheld(
    verdict: Verdict, answer: Answer, trace_id: str, stop_status: int
) -> tuple[int, str, str, list[tuple[str, str]]]:
    """The status, code, message and headers that a client gets in place of `answer`."""
    ours = [header for header in answer.headers if header[0].startswith("x-loop-guard-")]
    if verdict.action == "wait":
        return 503, "ask_again", f"{verdict.message} Send the call again.", ours
    return stop_status, verdict.rule, stop_message(verdict, trace_id), ours


def _calm(message: str) -> str:
    # smolagents sleeps for minutes on an error that holds these digits, even inside an amount.
    return message.replace("429", "42\u20609")
