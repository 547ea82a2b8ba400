"""A plain agent for each of the four formats, with no SDK: it keeps a history and sends it again."""

import json

from tests.support.server import MODEL

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": f"/v1beta/models/{MODEL}:generateContent",
}


def ask(text="hi", **fields):
    """The body of a first call, for Chat Completions."""
    return {"model": MODEL, "messages": [{"role": "user", "content": text}], **fields}


class Agent:
    """`only_new` sends what is new and names the previous reply. `fields` go in every request."""

    def __init__(self, proxy, api="chat", task="Do the task.", only_new=False, fields=None, **where):
        self.proxy, self.api, self.only_new, self.where = proxy, api, only_new, where
        self.fields = fields or {}
        self.history, self.calls, self.replies = [], [], []
        self._previous = None
        self.say(task)

    @property
    def trace_ids(self):
        return {reply.trace_id for reply in self.replies}

    @property
    def trace_id(self):
        (trace_id,) = self.trace_ids
        return trace_id

    def say(self, text):
        content = {"parts": [{"text": text}]} if self.api == "gemini" else {"content": text}
        self.history.append({"role": "user", **content})

    def body(self):
        if self.api == "gemini":
            return {"contents": self.history} | self.fields
        body = {"model": MODEL, "input" if self.api == "responses" else "messages": self.history}
        if self.api == "anthropic":
            body["max_tokens"] = 1024
        if self._previous and self.api == "responses":
            body["previous_response_id"] = self._previous
        elif self._previous:
            body["thread"] = {"type": "continue", "previous_message_id": self._previous}
        return body | self.fields

    async def step(self):
        got = await self.proxy.post(self.body(), PATHS[self.api], **self.where)
        self.replies.append(got)
        if got.status == 200:
            self.take(got.json)
        return got

    def answer(self, tool):
        """Gives each open call its result: `tool(name, arguments)`, or `tool` itself if it is text."""
        results = [
            (i, name, tool(name, arguments) if callable(tool) else tool) for i, name, arguments in self.calls
        ]
        if self.api == "chat":
            self.history += [{"role": "tool", "tool_call_id": i, "content": text} for i, _, text in results]
        elif self.api == "responses":
            self.history += [
                {"type": "function_call_output", "call_id": i, "output": text} for i, _, text in results
            ]
        elif self.api == "anthropic":
            blocks = [{"type": "tool_result", "tool_use_id": i, "content": text} for i, _, text in results]
            self.history.append({"role": "user", "content": blocks})
        else:
            parts = [
                {"functionResponse": {"name": n, "response": {"output": text}}} for _, n, text in results
            ]
            self.history.append({"role": "user", "parts": parts})
        self.calls = []

    async def loop(self, tool="ok", most=100):
        """Until the model is done, a call is refused, or `most` calls were made. Gives the last reply."""
        for _ in range(most):
            got = await self.step()
            if got.status != 200 or not self.calls:
                break
            self.answer(tool)
        return got

    def take(self, reply):
        if self.api == "chat":
            echo = [reply["choices"][0]["message"]]
            asked = [call["function"] | {"id": call["id"]} for call in echo[0].get("tool_calls") or ()]
            self.calls = [(call["id"], call["name"], json.loads(call["arguments"])) for call in asked]
        elif self.api == "responses":
            echo = reply["output"]
            self.calls = [
                (i["call_id"], i["name"], json.loads(i["arguments"])) for i in echo if "call_id" in i
            ]
        elif self.api == "anthropic":
            echo = [{"role": "assistant", "content": reply["content"]}]
            self.calls = [
                (b["id"], b["name"], b["input"]) for b in reply["content"] if b["type"] == "tool_use"
            ]
        else:
            echo = [reply["candidates"][0]["content"]]
            asked = [part["functionCall"] for part in echo[0]["parts"] if "functionCall" in part]
            self.calls = [(None, call["name"], call["args"]) for call in asked]
        if self.only_new:
            self.history, self._previous = [], reply["id"]
        else:
            self.history += echo
