"""The tool results that cost most, since each later prompt carries them again."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from msgspec import Struct

from collector.queries.content import split_keys
from collector.queries.reading import OF_RUN, Reading
from collector.tables import among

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

    def rank(result: tuple[Any, ...]) -> tuple[float, int, int]:
        seq, key, tokens = result
        return tokens * carried[key].token_nusd, tokens * carried[key].calls, -seq

    dearest = nlargest(SHOWN, [result for result in results if carried[result[1]].calls > 1], key=rank)
    if not dearest:
        return []
    chosen = among("seq", [seq for seq, _, _ in dearest])
    named = {row.pop("seq"): row for row in db.records(f"{_NAMED} AND {chosen}")}
    return [
        ResentResult(
            **named[seq],
            tokens=tokens,
            times_sent=carried[key].calls,
            cost_usd=tokens * carried[key].token_nusd / 1e9 or None,
        )
        for seq, key, tokens in dearest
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
        for place, key in enumerate(split_keys(added), keep):
            if found := carried.get(key):
                found.calls -= count
                found.token_nusd -= token_nusd
                held.append((place, found))
        token_nusd += nusd
