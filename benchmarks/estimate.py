"""The input estimate against what providers billed, and the CPU time of estimates and prices.

python benchmarks/estimate.py [--corpus FOLDER] [--worst 20]
"""

import argparse
import gzip
import json
import os
import time
from collections import defaultdict
from pathlib import Path
from timeit import Timer

from loop_guard.calls import Message, Reply, ToolResult, Usage
from loop_guard.config.upstreams import built_in
from loop_guard.estimate import message_tokens, request_tokens, text_tokens
from loop_guard.prices import PriceBook
from proxy.wire import endpoint

CORPUS = os.environ.get("LOOP_GUARD_CORPUS", Path(__file__).parents[2] / "shared" / "corpus")
KEPT_BY_PROVIDER = (
    "previous_response_id",
    "conversation",
    "cachedContent",
    "prompt",
    "container",
    "mcp_servers",
)


def billed_calls(corpus):
    with gzip.open(Path(corpus, "exchanges.jsonl.gz"), "rt", encoding="utf-8") as lines:
        rows = sorted(map(json.loads, lines), key=lambda row: (row["cassette"], row["seq"]))
    for row in rows:
        path = row["path"].partition("?")[0]
        found = endpoint(row["method"], path, "")
        if found.use == "model" and (row["expect"] or {}).get("input_tokens"):
            request = found.wire.read_request(json.dumps(row["request"]).encode(), path)
            yield row, request, [found.wire.read_message(item) for item in request.items]


def has_hidden_input(row, request):
    """The provider adds input of its own: its tools' results, or content that it keeps."""
    body = row["request"]
    own = ("function", "custom", "namespace")
    tools = body.get("tools") or []
    for tool in [tools] if isinstance(tools, dict) else tools:
        declared = "functionDeclarations" in tool or "function_declarations" in tool or "input_schema" in tool
        if not declared and tool.get("type") not in own:
            return True
    searches = "web_search_options" in body or "plugins" in body or "compound" in request.model
    return searches or bool(request.continues) or any(body.get(key) for key in KEPT_BY_PROVIDER)


def later_step(previous, request, messages):
    """The last reported input and output, and what is new. None if this continues no earlier call."""
    usage, last_request, history = previous
    same = all(
        bytes(getattr(request, key)) == bytes(getattr(last_request, key)) for key in ("system", "tools")
    )
    if not same or request.model != last_request.model or messages[: len(history)] != history:
        return None
    new = messages[len(history) :]
    while new and new[0].role in ("assistant", "reasoning"):
        new = new[1:]  # The last reply, echoed.
    if not new:
        return None
    return usage["input_tokens"] + usage["output_tokens"] + sum(message_tokens(m, request.model) for m in new)


def estimates(corpus):
    groups, last = defaultdict(list), {}
    for row, request, messages in billed_calls(corpus):
        previous = last.get(row["cassette"])
        last[row["cassette"]] = row["expect"], request, messages
        later = previous and later_step(previous, request, messages)
        if has_hidden_input(row, request):
            group = "Provider-side tools or stored content"
        elif any(message.media for message in messages):
            group = "With images, audio, video or files"
        else:
            group = "Text, a later step" if later else "Text, a whole request"
        estimate = later or request_tokens(request, messages)
        billed = (row.get("expect_all_iterations") or row["expect"])["input_tokens"]
        groups[group].append((estimate, billed, f"{row['id']} {request.model}"))
        if group.startswith("Text") and billed >= 1000:
            groups["Text of either kind, billed 1,000 tokens or more"].append(groups[group][-1])
    return groups


def print_errors(groups, worst):
    print("| Calls | Count | Not under the bill | Median excess | Sum against the bill | Worst shortfall |")
    print("|---|---|---|---|---|---|")
    for name, rows in sorted(groups.items(), key=lambda group: -len(group[1])):
        excess = sorted(estimate - billed for estimate, billed, _ in rows)
        safe = sum(tokens >= 0 for tokens in excess) / len(rows)
        ratio = sum(row[0] for row in rows) / sum(row[1] for row in rows)
        median, shortfall = excess[len(excess) // 2], max(0, -excess[0])
        print(f"| {name} | {len(rows)} | {safe:.1%} | {median:,} | {ratio:.2f}x | {shortfall:,} |")
    for name, rows in groups.items():
        for estimate, billed, label in sorted(rows, key=lambda row: row[0] - row[1])[:worst]:
            if estimate < billed:
                print(f"{name}: {estimate} for {billed}: {label}")


def print_times():
    text = Path(__file__).read_text("utf-8")[:4096]
    result, usage = Message("tool", results=(ToolResult(text),)), Usage(9000, 300, cache_read_tokens=8000)
    book, upstream, now_us = PriceBook({}), built_in()["openai"], time.time_ns() // 1000
    price, reply = book.find(upstream, "gpt-5", now_us), Reply(message=result, model="gpt-5-2025-08-07")
    for name, call in {
        "text_tokens, 4 KB": lambda: text_tokens(text),
        "message_tokens, 4 KB": lambda: message_tokens(result),
        "find": lambda: book.find(upstream, "gpt-5", now_us),
        "worst_case": lambda: price.worst_case(9000, ""),
        "cost": lambda: price.cost(usage),
        "cost_of": lambda: book.cost_of(upstream, "gpt-5", reply, usage, now_us),
    }.items():
        print(f"{name}: {min(Timer(call, timer=time.process_time).repeat(5, 2000)) / 2000 * 1e6:.1f} us")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", default=CORPUS)
    parser.add_argument("--worst", type=int, default=0, help="list this many shortfalls in each group")
    options = parser.parse_args()
    print_errors(estimates(options.corpus), options.worst)
    print_times()
