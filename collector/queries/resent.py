"""The tool results that cost most, since each later prompt carries them again."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from heapq import nlargest

from collector.queries.content import split_keys
from collector.queries.reading import OF_RUN, Reading

SHOWN = 5
_CALLS = f"""SELECT agent, prompt_keep, prompt_added, compacted,
        if(cost_nusd IS NULL, 0, coalesce((input_nusd + cache_read_nusd + cache_write_nusd)
            / nullif(input_tokens, 0), 0))
    FROM model_spans WHERE {OF_RUN} AND step > 0 ORDER BY step"""
# Equal results with no id are one message, so each stands for its copies.
_RESULTS = f"""SELECT min(seq), result_key, max(result_tokens)
    FROM tool_spans WHERE {OF_RUN} AND result_tokens > 0 GROUP BY result_key, result_index ORDER BY 1"""


@dataclass(kw_only=True)
class ResentResult:
    """Estimates: the result's tokens, at the mean input price of each call that carried it."""

    step: int
    tool: str
    arguments_excerpt: str
    tokens: int
    times_sent: int
    cost_usd: float | None


@dataclass
class _Prompt:
    """An agent's running totals, and each of its messages with its place and the totals when it came."""

    calls: int = 0
    token_nusd: float = 0
    messages: list[tuple[int, bytes, int, float]] = field(default_factory=list)


def dearest_results(db: Reading) -> list[ResentResult]:
    times, token_nusd = _carried(db)
    results = [(seq, key, tokens) for seq, key, tokens in db.rows(_RESULTS) if times[key] > 1]
    dearest = nlargest(SHOWN, results, key=lambda r: (r[2] * token_nusd[r[1]], r[2] * times[r[1]]))
    named = f"SELECT step, name AS tool, arguments_excerpt FROM tool_spans WHERE {OF_RUN} AND seq = $seq"
    return [
        ResentResult(
            **db.records(named, seq=seq)[0],
            tokens=tokens,
            times_sent=times[key],
            cost_usd=tokens * token_nusd[key] / 1e9 or None,
        )
        for seq, key, tokens in dearest
    ]


def _carried(db: Reading) -> tuple[Counter[bytes], dict[bytes, float]]:
    """By message: how often it was sent, and what one of its tokens cost over all those calls."""
    times, token_nusd = Counter[bytes](), defaultdict[bytes, float](float)
    prompts = defaultdict[int, _Prompt](_Prompt)

    def drop(prompt: _Prompt, keep: int) -> None:
        while prompt.messages and prompt.messages[-1][0] >= keep:
            _, key, calls, nusd = prompt.messages.pop()
            times[key] += prompt.calls - calls
            token_nusd[key] += prompt.token_nusd - nusd

    for agent, keep, added, compacted, nusd in db.rows(_CALLS):
        prompt = prompts[agent]
        # A provider that has compacted a history no longer bills what the client goes on sending.
        drop(prompt, 0 if compacted else keep)
        for place, key in enumerate(split_keys(added), keep):
            prompt.messages.append((place, key, prompt.calls, prompt.token_nusd))
        prompt.calls += 1
        prompt.token_nusd += nusd
    for prompt in prompts.values():
        drop(prompt, 0)
    return times, token_nusd
