"""The tool results that cost most, since each later prompt carries them again."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from msgspec import Struct

from collector.queries.reading import OF_RUN, Reading
from collector.tables import among
from loop_guard.records import KEY_BYTES

SHOWN = 5
_CALLS = f"""SELECT agent, prompt_keep, prompt_added, compacted,
        if(cost_nusd IS NULL, 0, coalesce((input_nusd + cache_read_nusd + cache_write_nusd)
            / nullif(input_tokens, 0), 0))
    FROM model_spans WHERE {OF_RUN} AND step > 0 ORDER BY agent, step"""
_END = (0, 0, b"", True, 0)
"""After an agent's last call, all leaves its history."""
# Equal results with no id are one message, so each stands for its copies.
_RESULTS = f"""SELECT min(seq), result_key, max(result_tokens)
    FROM tool_spans WHERE {OF_RUN} AND result_tokens > 0 GROUP BY result_key, result_index"""
_NAMED = f"SELECT seq, step, name AS tool, arguments_excerpt FROM tool_spans WHERE {OF_RUN}"


@dataclass(kw_only=True)
class ResentResult:
    """Estimates: the result's tokens, at the mean input price of each call that carried it."""

    step: int
    tool: str
    arguments_excerpt: str
    tokens: int
    times_sent: int
    cost_usd: float | None


class _Carried(Struct, gc=False):
    calls: int = 0
    token_nusd: float = 0
    """What one token cost over all those calls."""


def dearest_results(db: Reading) -> list[ResentResult]:
    results = db.rows(_RESULTS)
    carried = {key: _Carried() for _, key, _ in results}
    for _, calls in groupby(db.rows(_CALLS), itemgetter(0)):
        _count(calls, carried)
    ranked = (
        (tokens * sent.token_nusd, tokens * sent.calls, -seq, tokens, sent.calls)
        for seq, key, tokens in results
        if (sent := carried[key]).calls > 1
    )
    dearest = nlargest(SHOWN, ranked)
    if not dearest:
        return []
    chosen = among("seq", [-row[2] for row in dearest])
    named = {row.pop("seq"): row for row in db.records(f"{_NAMED} AND {chosen}")}
    return [
        ResentResult(**named[-rank], tokens=tokens, times_sent=calls, cost_usd=nusd / 1e9 or None)
        for nusd, _, rank, tokens, calls in dearest
    ]


def _count(calls: Iterable[tuple[Any, ...]], carried: dict[bytes, _Carried]) -> None:
    """For one agent. A message gets the running totals from when it leaves, less those from when it came."""
    held: list[tuple[int, _Carried]] = []
    token_nusd = 0.0
    for count, (_, keep, added, compacted, nusd) in enumerate(chain(calls, [_END])):
        # A provider that has compacted a history no longer bills what the client goes on sending.
        while held and (compacted or held[-1][0] >= keep):
            message = held.pop()[1]
            message.calls += count
            message.token_nusd += token_nusd
        for start in range(0, len(added), KEY_BYTES):
            if found := carried.get(added[start : start + KEY_BYTES]):
                found.calls -= count
                found.token_nusd -= token_nusd
                held.append((keep + start // KEY_BYTES, found))
        token_nusd += nusd
