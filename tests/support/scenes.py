"""Runs written straight into a store, step by step, for the tests of what reads them."""

import os
import time

from msgspec import json

from loop_guard import records as r
from loop_guard.calls import Message, ToolCall, ToolResult
from loop_guard.history import stored_form


class Scene:
    """A step takes two seconds and its tool one. Tokens cost $3 a million in, $0.30 cached and $15 out."""

    def __init__(self, store, task="Fix the test", project="p", ago_s=600, capture=True, **opening):
        self.store, self.project, self.capture = store, project, capture
        self.trace_id = os.urandom(16).hex()
        self.at_us = int((time.time() - ago_s) * 1e6)
        self.steps = 0
        self._sent, self._new, self._open, self._spoke = {}, {}, {}, set()
        self.add(r.RunOpened, title=task if capture else "", **opening)
        self.agent(0, task)

    def add(self, kind, **fields):
        self.store.write([kind(self.trace_id, self.project, self.at_us, **fields)])

    def event(self, kind, rule, message="", **fields):
        self.store.write(
            [r.Event(self.trace_id, self.project, self.at_us, kind, rule, 0, self.steps, message, **fields)]
        )

    def keep(self, message):
        key, body = stored_form(message)
        if self.capture:
            self.add(r.Content, key=key, body=body)
        return key

    def agent(self, agent, task, **fields):
        self.store.write([r.AgentStarted(self.trace_id, self.project, self.at_us, agent, **fields)])
        self._sent[agent], self._new[agent] = 0, []
        self.say(task, agent)

    def say(self, text, agent=0):
        self._new[agent].append(self.keep(Message("user", text)))
        self._spoke.add(agent)

    def call(self, tool=None, arguments=None, text="", agent=0, fresh=1000, cached=0, **fields):
        """A step whose tool, if it has one, has not answered. Gives the tool span's id."""
        self.steps += 1
        calls = (ToolCall(tool, json.encode(arguments or {}).decode(), f"call_{self.steps}"),) if tool else ()
        reply, span_id = self.keep(Message("assistant", text, calls)), os.urandom(8).hex()
        parts = {"input_nusd": fresh * 3000, "cache_read_nusd": cached * 300, "output_nusd": 100 * 15000}
        usual = parts | {
            "span_id": os.urandom(8).hex(),
            "agent": agent,
            "step": self.steps,
            "new_turn": agent in self._spoke,
            "model": "model-a",
            "duration_ms": 2000.0,
            "status": 200,
            "continues": bool(tool),
            "input_tokens": fresh + cached,
            "cache_read_tokens": cached,
            "output_tokens": 100,
            "cost_nusd": sum(parts.values()),
            "calls": tuple(r.AskedCall(span_id, call.name, call.id, "valid") for call in calls),
            "prompt_keep": self._sent[agent],
            "prompt_added": b"".join(self._new[agent]),
            "reply_key": reply,
        }
        span = r.ModelSpan(self.trace_id, self.project, self.at_us, **usual | fields)
        self.store.write([span])
        self._sent[agent] = span.prompt_keep + len(self._new[agent])
        self._new[agent] = [reply]
        self._spoke.discard(agent)
        self.at_us += int(max(0, span.duration_ms) * 1000)
        self._open[agent] = span, calls, self.at_us
        return span_id

    def answer(self, result, agent=0, **fields):
        span, (call,), since_us = self._open[agent]
        key = self.keep(Message("tool", results=(ToolResult(result, call.id),)))
        self._new[agent].append(key)
        self.at_us += 1_000_000
        usual = {
            "span_id": span.calls[0].span_id,
            "agent": agent,
            "step": span.step,
            "name": call.name,
            "call_id": call.id,
            "duration_ms": (self.at_us - since_us) / 1000,
            "validation": "valid",
            "result_chars": len(result),
            "sent_chars": len(result),
            "result_tokens": len(result) // 4,
            "arguments_excerpt": call.arguments[:200] if self.capture else "",
            "call_key": span.reply_key,
            "result_key": key,
        }
        self.store.write([r.ToolSpan(self.trace_id, self.project, since_us, **usual | fields)])

    def step(self, tool, arguments=None, result="ok", repeats=0, failed=False, agent=0, **fields):
        self.call(tool, arguments, agent=agent, **fields)
        self.answer(result, agent, repeats_step=repeats, failed=failed)

    def finish(self, text="Done.", **fields):
        self.call(text=text, **fields)
        return self

    def no_step(self, **fields):
        span = r.ModelSpan(self.trace_id, self.project, self.at_us, os.urandom(8).hex(), **fields)
        self.store.write([span])
        self.at_us += 1000


def stuck_run(store, **opening):
    """Reads a file, then edits and tests four times over with the same failure. Stopped after step 9."""
    scene = Scene(store, **opening)
    scene.step("read", {"path": "a.py"}, "x = 1\n" * 400)
    for lap in range(4):
        scene.step("edit", {"path": "a.py", "text": f"x = {lap}"})
        scene.step("test", {}, f"FAILED test_a\n1 failed in 0.{lap}s", repeats=3 if lap else 0, failed=True)
    message = "`test` gave the same output 4 times from step 3."
    scene.event("stop", "no_progress", message, subject="test", steps=(3, 5, 7, 9), cost_nusd=1_840_000_000)
    return scene
