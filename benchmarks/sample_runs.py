"""Made-up runs for benchmarks. To fill a data folder:

python -m benchmarks.sample_runs DIR --spans 1000000
"""

import argparse
import random
import sysconfig
import time
from pathlib import Path

from msgspec import json

from collector.store import Store
from loop_guard import records as r
from loop_guard.calls import Message, ToolCall, ToolResult

PROJECTS = ["support", "coding", "research", "default"]
MODELS = ["claude-sonnet-4-5", "gpt-5", "gemini-2.5-pro"]
TASKS = ["Fix the failing test", "Refund order", "Summarise report", "Find the cause of alert"]


class Sampler:
    """Tool results are slices of Python's own library, so that they compress as source code does."""

    def __init__(self, result_chars=200, seed=0):
        self.random = random.Random(seed)
        self.result_chars = result_chars
        sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        self.text = "".join(path.read_text("utf-8") for path in sources)

    def content(self, head, message):
        return r.Content(*head, self.random.randbytes(16), json.encode(message))

    def run(self, at_us, steps=40):
        """Yields the groups of one run, two for each step, as the proxy writes them."""
        pick = self.random
        trace_id, project, model = pick.randbytes(16).hex(), pick.choice(PROJECTS), pick.choice(MODELS)
        head = (trace_id, project, at_us)
        title = f"{pick.choice(TASKS)} {pick.randrange(100_000)}"
        task = self.content(head, Message("user", title))
        rest = [r.RunOpened(*head, title, client="sample/1"), r.AgentStarted(*head), task]
        added, stuck = task.key, pick.random() < 0.05
        for step in range(1, steps + 1):
            head = (trace_id, project, at_us + (step - 1) * 3_000_000)
            asked = r.AskedCall(
                pick.randbytes(8).hex(), f"tool_{pick.randrange(16)}", f"call_{step}", "valid"
            )
            call = ToolCall(asked.name, f'{{"path": "src/{pick.randbytes(30).hex()}.py"}}', asked.call_id)
            calls = (asked,) if step < steps or stuck else ()
            reply = self.content(head, Message("assistant", "Next.", (call,) if calls else ()))
            span = self.model_span(head, model, step, calls, added, reply.key)
            yield [r.CallStarted(*head, span.span_id, 0, model, span.input_tokens, 500, span.cost_nusd)]
            yield [*rest, reply, span]
            rest = self.result(span, asked, call)
            added = reply.key + rest[0].key
        if stuck:
            message = "The same call gave the same result 5 times."
            yield [
                r.Finding(*head, "no_progress", steps, asked.name, message, "Change the tool's error text."),
                r.Event(*head, "stop", "no_progress", step=steps, message=message, subject=asked.name),
            ]

    def model_span(self, head, model, step, calls, added, reply_key):
        pick = self.random
        fresh, cached, output = pick.randrange(500, 2000), 1000 * step, pick.randrange(20, 400)
        parts = {"input_nusd": fresh * 3000, "cache_read_nusd": cached * 300, "output_nusd": output * 15000}
        return r.ModelSpan(
            *head,
            span_id=pick.randbytes(8).hex(),
            step=step,
            turn=1,
            new_turn=step == 1,
            api="chat",
            upstream="openai",
            model=model,
            duration_ms=pick.uniform(300, 2000),
            status=200,
            finish="tool_calls" if calls else "stop",
            finish_reason="tool_calls" if calls else "stop",
            continues=bool(calls),
            input_tokens=fresh + cached,
            cache_read_tokens=cached,
            output_tokens=output,
            cost_nusd=sum(parts.values()),
            **parts,
            cost_source="list",
            calls=calls,
            prompt_keep=max(2 * step - 3, 0),
            prompt_added=added,
            reply_key=reply_key,
            links=tuple(pick.getrandbits(63) for _ in range(4)),
            resume_state=pick.randbytes(40),
        )

    def result(self, span, asked, call):
        pick = self.random
        head = (span.trace_id, span.project, span.at_us + int(span.duration_ms * 1000))
        start = pick.randrange(len(self.text) - self.result_chars)
        result = ToolResult(self.text[start : start + self.result_chars], asked.call_id)
        content = self.content(head, Message("tool", results=(result,)))
        tool_span = r.ToolSpan(
            *head,
            span_id=asked.span_id,
            step=span.step,
            name=asked.name,
            call_id=asked.call_id,
            duration_ms=3000 - span.duration_ms,
            validation="valid",
            failed=pick.random() < 0.05,
            result_chars=self.result_chars,
            sent_chars=self.result_chars,
            result_tokens=self.result_chars // 4,
            arguments_excerpt=call.arguments,
            call_key=span.reply_key,
            result_key=content.key,
            mark=pick.randbytes(24),
        )
        return [content, tool_span]


def fill(store, spans, days=30, steps=20, result_chars=200):
    """Writes about `spans` spans, in runs spread over the last `days` days."""
    sampler, runs = Sampler(result_chars), max(spans // (2 * steps - 1), 1)
    last_us = int(time.time() - 3 * steps) * 1_000_000
    for index in range(runs):
        at_us = last_us - days * 86_400_000_000 * (runs - 1 - index) // runs
        store.write([record for group in sampler.run(at_us, steps) for record in group])
    store.flush()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("--spans", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=20, help="in each run")
    parser.add_argument("--days", type=int, default=30)
    options = parser.parse_args()
    with Store(options.data_dir) as opened:
        fill(opened, options.spans, options.days, options.steps)
