"""An agent whose model, tools and usage are all scripted, for the tests of findings."""

from tests.support.offline import Offline
from tests.support.replies import Turn, anthropic

PRICES = "".join(
    f"[prices.{model}]\ninput = 3\noutput = 15\ncache_read = 0.3\n{more}"
    for model, more in (("claude-mock", "cache_write = 3.75\n"), ("automatic", ""))
)
INPUT, CACHE_READ, CACHE_WRITE, OUTPUT = 3000, 300, 3750, 15000
"""Nano-dollars a token."""
MARK = {"cache_control": {"type": "ephemeral"}}


def tool(name, description="", **properties):
    schema = {"type": "object", "required": list(properties)}
    schema["properties"] = {key: {"type": kind} for key, kind in properties.items()}
    return {"name": name, "description": description, "input_schema": schema}


class Talk(Offline):
    """Speaks the Messages API. `fields` go in every request, and `messages` may be changed at will."""

    def __init__(self, policy="", task="Do the task.", **fields):
        super().__init__(f'{PRICES}[defaults]\nno_progress = "off"\nmax_turn_steps = "none"\n{policy}')
        self.fields = {"model": "claude-mock", "max_tokens": 1024} | fields
        self.messages = []
        self.say(task)

    def say(self, text):
        self.messages.append({"role": "user", "content": text})

    def send(self, answer, **ending):
        return self.call("/v1/messages", self.fields | {"messages": self.messages}, answer, "run", **ending)

    def step(self, *calls, text="", fresh=100, read=0, written=0, output=20, cut=False):
        """`calls` are (name, arguments) pairs."""
        answer, _ = anthropic(Turn(text, list(calls), fresh, output, cut), self.fields)
        answer["usage"] |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        span = self.send(answer)
        if span:
            self.messages.append({"role": "assistant", "content": answer["content"]})
        return span

    def answer(self, *results, is_error=False, after_s=0):
        asked = [block for block in self.messages[-1]["content"] if block["type"] == "tool_use"]
        self.now_us += after_s * 1_000_000
        self.say(
            [
                {"type": "tool_result", "tool_use_id": block["id"], "content": text, "is_error": is_error}
                for block, text in zip(asked, results, strict=True)
            ]
        )

    def use(self, name="read", arguments=None, result="ok", is_error=False, after_s=0, **usage):
        span = self.step((name, arguments or {}), **usage)
        self.answer(result, is_error=is_error, after_s=after_s)
        return span

    def finish(self, text="That is all.", **usage):
        return self.step(text=text, **usage)

    def reload(self):
        (run,) = self.engine.live.by_id.values()
        self.engine.live.drop(run)
        self.engine.restore(self.records, self.now_us)

    def cost(self, rule):
        return sum(finding.cost_nusd or 0 for finding in self.findings(rule))

    def times(self, rule):
        return sum(finding.times for finding in self.findings(rule))
