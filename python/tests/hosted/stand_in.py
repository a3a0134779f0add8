"""What the stand-ins for the services share. A sandbox is a record, and its shell a local `sh` in a folder.

Each speaks its service's protocol as the SDK's source shows it. None isolates or limits anything.
"""

import asyncio
import os
import secrets
import signal
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import PIPE

from aiohttp import web
from google.protobuf.message_factory import GetMessageClass
from grpclib.const import Cardinality, Handler
from grpclib.server import Server


@dataclass
class Box:
    name: str
    labels: dict
    closed: bool = True
    mebibytes: int | None = None
    cpus: float | None = None
    seconds: int | None = None
    image: str | None = None
    healthy: bool = True
    id: str = field(default_factory=lambda: secrets.token_hex(13))


class Guest:
    """A process, and a log of its output that can be followed from any frame."""

    def __init__(self, box, process):
        self.box, self.process = box, process
        self.frames, self.written, self.status = [], 0, None
        self.changed = asyncio.Condition()
        self.ended = asyncio.create_task(self.record())

    async def record(self):
        async def copy(channel):
            while data := await getattr(self.process, channel).read(1 << 16):
                async with self.changed:
                    self.frames.append((channel, data))
                    self.changed.notify_all()

        await asyncio.gather(copy("stdout"), copy("stderr"))
        status = await self.process.wait()
        async with self.changed:
            self.status = status
            self.changed.notify_all()

    async def follow(self, index=0):
        while True:
            async with self.changed:
                while index >= len(self.frames) and self.status is None:
                    await self.changed.wait()
            if index >= len(self.frames):
                return
            yield index, *self.frames[index]
            index += 1

    async def write(self, data, end=False):
        self.written += len(data)
        with suppress(ConnectionError):
            self.process.stdin.write(data)
            await self.process.stdin.drain()
        if end:
            self.process.stdin.close()

    async def wait(self):
        await asyncio.shield(self.ended)
        return self.status

    async def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        await self.wait()


class StandIn:
    def __init__(self, folder):
        self.folder = folder
        self.boxes, self.created, self.deleted, self.guests = {}, [], [], {}
        #: Each request that creates a sandbox or starts a process, as it came.
        self.requests = []
        #: What a new sandbox has, whatever was asked for.
        self.overrides = {}
        self.answers_creation = threading.Event()
        self.answers_creation.set()
        self.refuses_deletion = False
        self.options = {}
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.loop = asyncio.new_event_loop()

    def __enter__(self):
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        asyncio.run_coroutine_threadsafe(self.serve(), self.loop).result()
        return self

    def __exit__(self, *_):
        async def finish():
            self.answers_creation.set()
            for guest in self.guests.values():
                await guest.kill()
            await self.close()

        asyncio.run_coroutine_threadsafe(finish(), self.loop).result(30)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def add(self, name, labels, **more):
        """A sandbox that was there before, as a driver would have left it."""
        box = Box(name, labels, **more)
        self.boxes[box.id] = box
        return box

    def named(self, name):
        return next((it for it in self.boxes.values() if it.name == name), None)

    async def create(self, request, **fields):
        self.requests.append(request)
        box = Box(**fields | self.overrides)
        self.boxes[box.id] = box
        self.created.append(box)
        while not self.answers_creation.is_set():
            await asyncio.sleep(0.01)
        return box

    async def delete(self, box):
        for guest in self.guests.values():
            if guest.box is box:
                await guest.kill()
        self.deleted.append(self.boxes.pop(box.id))

    async def start(self, request, box, words, key="shell"):
        self.requests.append(request)
        process = await asyncio.create_subprocess_exec(
            *words,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd=self.folder,
            env={"PATH": "/usr/bin:/bin"},
            start_new_session=True,
        )
        self.guests[key] = Guest(box, process)
        return self.guests[key]


class HttpStandIn(StandIn):
    async def serve(self):
        application = web.Application(client_max_size=1_000_000)
        for method, path, handler in self.routes():
            application.router.add_route(method, path, handler)
        self.runner = web.AppRunner(application, handler_cancellation=True, shutdown_timeout=1)
        await self.runner.setup()
        await web.SockSite(self.runner, self.listener).start()

    async def close(self):
        await self.runner.cleanup()


class GrpcStandIn(StandIn):
    """Serves those methods of `SERVICES`, the SDK's own descriptors, that the subclass has."""

    def __mapping__(self):
        return {
            f"/{service.full_name}/{method.name}": Handler(
                self.handler(method),
                Cardinality((method.client_streaming, method.server_streaming)),
                GetMessageClass(method.input_type),
                GetMessageClass(method.output_type),
            )
            for service in self.SERVICES
            for method in service.methods
            if hasattr(self, method.name)
        }

    def handler(self, method):
        work = getattr(self, method.name)

        async def unary(stream):
            fields = await work(await stream.recv_message())
            await stream.send_message(GetMessageClass(method.output_type)(**fields))

        return work if method.server_streaming else unary

    async def serve(self):
        self.server = Server([self])
        await self.server.start(sock=self.listener)

    async def close(self):
        self.server.close()
        await self.server.wait_closed()
