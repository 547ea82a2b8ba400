"""The offline engine with the test server's model and prices, one stage of a call at a time."""

import json

from loop_guard.grouping.search import Caller
from loop_guard.settle import Ending
from tests.support.agent import PATHS
from tests.support.offline import UPSTREAM, Offline
from tests.support.replies import WORDINGS
from tests.support.server import KEY, MODEL, PRICES


def user(text):
    return {"role": "user", "content": text}


def result(reply, text="ok"):
    return {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": text}


class Scripted(Offline):
    def set_policy(self, policy):
        super().set_policy(f'{policy}\n[upstreams.mock]\nurl = "{UPSTREAM.url}"\n{PRICES}')

    def place(self, body, api="chat", project="default", key=KEY, **caller):
        """`body` is a request, or just the messages of a Chat request."""
        self.now_us += 1000
        body = {"model": MODEL, "messages": body} if isinstance(body, list) else body
        caller = Caller(project=project, credentials=(key,), **caller)
        return self.arrive(PATHS[api], body, caller, self.config.upstreams["mock"])

    def answer(self, arrival, turn, api="chat"):
        """`turn` is a `Turn`, or a provider's whole reply. Gives that reply."""
        whole = turn if isinstance(turn, dict) else WORDINGS[api](turn, {"model": MODEL})[0]
        reply = arrival.request.reader.read_reply(json.dumps(whole).encode())
        self.end(arrival, Ending(outcome="ok", duration_ms=0.5, status=200, reply=reply))
        return whole

    def fail(self, arrival):
        self.end(arrival, Ending(outcome="error", duration_ms=0.5, status=503))

    def step(self, messages, turn, **caller):
        """A whole Chat call. Gives the arrival and the assistant's message."""
        arrival = self.place(messages, **caller)
        assert self.admit(arrival) is None
        return arrival, self.answer(arrival, turn)["choices"][0]["message"]
