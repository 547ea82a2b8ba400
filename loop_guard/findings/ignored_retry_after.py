"""The client sent a request again sooner than the upstream's `Retry-After` allowed."""

from loop_guard.arrival import Arrival
from loop_guard.findings.notice import Notice, Notices
from loop_guard.settle import Ending

JITTER = 0.75
"""Clients shorten a wait at random by up to a quarter."""
SLACK_S = 0.1


def _request(arrival: Arrival) -> tuple[object, ...]:
    """Another model, upstream or key is a fallback, to which the wait does not apply."""
    return arrival.model, arrival.incoming.upstream_name, arrival.credential, arrival.keys[-1:]


def on_failure(arrival: Arrival, ending: Ending) -> Notices:
    if ending.retry_after_s:
        told_us = arrival.at_us + int(ending.duration_ms * 1000)
        arrival.agent.notes[__name__] = _request(arrival), told_us, ending.retry_after_s, ending.status
    return ()


def on_arrival(arrival: Arrival) -> Notices:
    if __name__ not in arrival.agent.notes:
        return ()
    request, told_us, wait_s, status = arrival.agent.notes.pop(__name__)
    waited_s = max(0, arrival.at_us - told_us) / 1e6
    if request != _request(arrival) or waited_s >= wait_s * JITTER - SLACK_S:
        return ()
    return [
        Notice(
            subject=arrival.incoming.upstream_name,
            message=f"The upstream answered {status} and asked for a wait of {wait_s:g} s. "
            f"The client tried again after {waited_s:.1f} s.",
            fix="Make the client wait as long as `Retry-After` says.",
        )
    ]
