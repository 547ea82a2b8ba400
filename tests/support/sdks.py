"""One small tool loop for each provider's own SDK. Only the base URL is changed; retries are the default."""

import asyncio
import json
from contextlib import asynccontextmanager, closing

import anthropic
import openai
from google import genai
from yarl import URL

from tests.support.replies import Turn
from tests.support.server import KEY, MODEL

SDK_ERRORS = (openai.APIError, anthropic.APIError, genai.errors.APIError)
TOOLS = ("look_up", "refund")
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
TASK = "Refund order 7."
TURNS = (
    Turn("Looking.", [("look_up", {"order": 7})], input_tokens=100, output_tokens=10),
    Turn("Refunding.", [("refund", {"order": 7})], input_tokens=200, output_tokens=20),
    Turn("Done.", input_tokens=300, output_tokens=30),
)


def refund_script(seen):
    """For `Provider.script`: the turn follows from the history, so a call made again gets it again."""
    return TURNS[seen.body.count(b"result of ")]


class Loop:
    """`run` goes on from where the history stands, also after an error."""

    def __init__(self, url, stream):
        self.stream, self.ran = stream, []
        self.client = self.connect(url)
        self.history = [self.task()]

    def task(self):
        return {"role": "user", "content": TASK}

    async def run(self):
        while True:
            text = await self.step()
            if text == TURNS[-1].text:
                return text

    async def step(self):
        text, calls = await self.ask()
        for call_id, name, arguments in calls:
            self.ran.append((name, arguments))
            self.history.append(self.result(call_id, name, f"result of {name}"))
        return text

    async def close(self):
        await self.client.close()


class Chat(Loop):
    def connect(self, url):
        return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY)

    async def ask(self):
        tools = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in TOOLS]
        request = {"model": MODEL, "messages": self.history, "tools": tools}
        if self.stream:
            async with self.client.chat.completions.stream(**request) as stream:
                reply = await stream.get_final_completion()
        else:
            reply = await self.client.chat.completions.create(**request)
        message = reply.choices[0].message
        self.history.append(message)
        calls = [(c.id, c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or ()]
        return message.content, calls

    def result(self, call_id, name, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}


class Responses(Chat):
    async def ask(self):
        tools = [{"type": "function", "name": name, "parameters": SCHEMA} for name in TOOLS]
        request = {"model": MODEL, "input": self.history, "tools": tools}
        if self.stream:
            async with self.client.responses.stream(**request) as stream:
                reply = await stream.get_final_response()
        else:
            reply = await self.client.responses.create(**request)
        self.history += reply.output
        calls = [item for item in reply.output if item.type == "function_call"]
        return reply.output_text, [(call.call_id, call.name, json.loads(call.arguments)) for call in calls]

    def result(self, call_id, name, text):
        return {"type": "function_call_output", "call_id": call_id, "output": text}


class Anthropic(Loop):
    def connect(self, url):
        return anthropic.AsyncAnthropic(base_url=url, api_key=KEY)

    async def ask(self):
        tools = [{"name": name, "input_schema": SCHEMA} for name in TOOLS]
        request = {"model": MODEL, "max_tokens": 1024, "messages": self.history, "tools": tools}
        if self.stream:
            async with self.client.messages.stream(**request) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await self.client.messages.create(**request)
        self.history.append({"role": "assistant", "content": reply.content})
        return reply.content[0].text, [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]

    def result(self, call_id, name, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}


class Gemini(Loop):
    def connect(self, url):
        return genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": url})

    def task(self):
        return {"role": "user", "parts": [{"text": TASK}]}

    async def ask(self):
        declared = [{"name": name, "parameters_json_schema": SCHEMA} for name in TOOLS]
        config = {"tools": [{"function_declarations": declared}]}
        request, models = {"model": MODEL, "contents": self.history, "config": config}, self.client.aio.models
        if self.stream:
            chunks = [chunk async for chunk in await models.generate_content_stream(**request)]
        else:
            chunks = [await models.generate_content(**request)]
        self.history += [chunk.candidates[0].content for chunk in chunks]
        parts = [part for chunk in chunks for part in chunk.parts]
        calls = [part.function_call for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts), [(call.id, call.name, call.args) for call in calls]

    def result(self, call_id, name, text):
        return {
            "role": "user",
            "parts": [{"function_response": {"name": name, "response": {"output": text}}}],
        }

    async def close(self):
        await self.client.aio.aclose()


LOOPS = {"chat": Chat, "responses": Responses, "anthropic": Anthropic, "gemini": Gemini}
STREAMED = [f"{api}-stream" for api in LOOPS]
SDKS = [*LOOPS, *STREAMED]


@asynccontextmanager
async def sdk_loop(sdk, url):
    """`sdk` is one of `SDKS`, and `url` ends in the upstream's name."""
    api, _, stream = sdk.partition("-")
    loop = LOOPS[api](url, bool(stream))
    try:
        yield loop
    finally:
        await loop.close()


@asynccontextmanager
async def tapped(url):
    """Gives a URL that leads to `url`, and the bytes that go each way."""
    target, sent, received = URL(url), bytearray(), bytearray()

    async def pipe(reader, writer, copy):
        with closing(writer):
            while chunk := await reader.read(1 << 16):
                copy.extend(chunk)
                writer.write(chunk)

    async def join(reader, writer):
        far_reader, far_writer = await asyncio.open_connection(target.host, target.port)
        await asyncio.gather(pipe(reader, far_writer, sent), pipe(far_reader, writer, received))

    with closing(await asyncio.start_server(join, "127.0.0.1")) as tap:
        yield str(target.with_port(tap.sockets[0].getsockname()[1])), sent, received
