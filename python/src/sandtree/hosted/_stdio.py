"""The driver's own standard streams. Threads do the blocking calls, so a stalled peer cannot hold up a deletion."""

from __future__ import annotations

import asyncio
import os
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_READ = 64 << 10

#: Most services take a request for each write, and none of them more than 1 MB in it.
_READS_PER_WRITE = 4


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


class Output:
    """Takes standard output for itself. What anything else prints goes to standard error."""

    def __init__(self) -> None:
        self._descriptor = os.dup(1)
        os.dup2(2, 1)
        # One thread keeps the order, even of a write whose task was cancelled.
        self._thread = ThreadPoolExecutor(1)

    async def write(self, data: bytes) -> None:
        await asyncio.wrap_future(self._thread.submit(write_all, self._descriptor, data))


async def write_stderr(data: bytes) -> None:
    with suppress(OSError):
        await asyncio.to_thread(write_all, 2, data)


class Input:
    """Reads a bounded amount ahead. `ended` is set once the writer has gone, however much is still unread."""

    def __init__(self) -> None:
        self.ended = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue(2 * _READS_PER_WRITE)
        self._drained = False
        for work in (self._fill, self._watch):
            threading.Thread(target=work, daemon=True).start()

    async def read(self) -> bytes:
        chunks: list[bytes] = []
        while not self._drained and len(chunks) < _READS_PER_WRITE and not (chunks and self._chunks.empty()):
            chunks.append(await self._chunks.get())
            self._drained = not chunks[-1]
        return b"".join(chunks)

    def _fill(self) -> None:
        with suppress(OSError):
            while chunk := os.read(0, _READ):
                self._put(chunk)
        self._loop.call_soon_threadsafe(self.ended.set)
        self._put(b"")

    def _put(self, chunk: bytes) -> None:
        asyncio.run_coroutine_threadsafe(self._chunks.put(chunk), self._loop).result()

    def _watch(self) -> None:
        hangup = select.poll()
        hangup.register(0, select.POLLRDHUP)
        hangup.poll()
        self._loop.call_soon_threadsafe(self.ended.set)
