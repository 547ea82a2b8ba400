"""A webhook receiver on loopback."""

import asyncio
import base64
from contextlib import asynccontextmanager

from aiohttp import web

from tests.support.provider import scripted_provider
from tests.support.server import until

SECRET = "whsec_" + base64.b64encode(b"0123456789abcdef01234567").decode()
SECRET_PATH = "/services/T0/B0/very-private"


class Receiver:
    def __init__(self, server):
        self.server, self.url = server, server.url + SECRET_PATH
        self.answer(200)

    @property
    def seen(self):
        return self.server.seen

    def answer(self, *statuses, **headers):
        """These in order, and then the last one again and again."""
        left = list(statuses)
        self.server.script = lambda seen: web.Response(
            status=left.pop(0) if len(left) > 1 else left[0], headers=headers
        )

    def table(self, keys="", name="ops"):
        return f'[alerts.{name}]\nurl = "{self.url}"\n{keys}\n'

    async def got(self, proxy, count):
        """The bodies, once there are that many."""
        await asyncio.to_thread(proxy.server.store.flush)
        await until(lambda: len(self.seen) >= count)
        return [seen.json for seen in self.seen]


@asynccontextmanager
async def receiving():
    async with scripted_provider() as server:
        yield Receiver(server)
