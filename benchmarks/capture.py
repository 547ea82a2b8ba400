"""What masks cost, and what they touch in the corpus: `python -m benchmarks.capture`."""

import gzip
import json
import time
from collections import Counter

from benchmarks.loops import CORPUS
from loop_guard.calls import Message, ToolCall, ToolResult
from loop_guard.capture import masked_records
from loop_guard.config.schema import Policy
from loop_guard.history import stored_form
from loop_guard.records import CallStarted, Content, ModelSpan, ToolSpan
from loop_guard.secret_shapes import MASK, without_secrets

CHARS = 4000
CREDENTIALS = ("sk-test-0123456789abcdef0123456789",)


def mean_us(work, inputs):
    """The best of five passes."""
    passes = []
    for _ in range(5):
        start = time.thread_time()
        for each in inputs:
            work(each)
        passes.append(time.thread_time() - start)
    return min(passes) / len(inputs) * 1e6


def step(body):
    """The two groups of records that a step writes."""
    head, call = ("trace", "project", 0), ToolCall("read", '{"path":"src/module.py"}')
    reply = stored_form(Message("assistant", calls=(call,)))
    begun = [ToolSpan(*head, arguments_excerpt=call.arguments), Content(*head, b"", body), CallStarted(*head)]
    return begun, [Content(*head, *reply), ModelSpan(*head)]


def main():
    with gzip.open(CORPUS / "trajectories.jsonl.gz") as lines:
        messages = [message for line in lines for message in json.loads(line)["messages"]]
    texts = [message["content"] for message in messages if isinstance(message.get("content"), str)]
    long = [text[:CHARS] for text in texts if len(text) >= CHARS]
    bodies = [stored_form(Message("tool", results=(ToolResult(text),)))[1] for text in long]
    print(f"Built-in shapes, on {len(bodies):,} long messages: {mean_us(without_secrets, bodies):.1f} us")
    for name, policy in (("default", Policy()), ("one pattern", Policy(mask_patterns=(r"\bACME-\d{6}\b",)))):
        took_us = mean_us(
            lambda groups, p=policy: [masked_records(g, p, CREDENTIALS) for g in groups], [*map(step, bodies)]
        )
        print(f"A whole step, {name}: {took_us:.1f} us")
    for unit in (b"://", b"sk-", b"eyJ", b"-eyJ", b" Bearer ", b" BEGIN PRIVATE KEY-----"):
        took_ms = [
            mean_us(without_secrets, [unit * (size // len(unit))]) / 1000 for size in (1 << 16, 1 << 18)
        ]
        print(f"Nothing but {unit}: {took_ms[0]:.1f} ms for 64 KiB, {took_ms[1]:.1f} ms for 256 KiB")
    changed = [
        clean for text in texts if (clean := without_secrets(text.encode(errors="replace")).decode()) != text
    ]
    places = Counter(part[-14:] for clean in changed for part in clean.split(MASK)[:-1])
    print(f"Masked in {len(changed):,} of {len(texts):,} messages, after: {places.most_common(12)}")


if __name__ == "__main__":
    main()
