"""One sandbox, from its creation to its deletion.

Only a sandbox that carries all of the job's labels is used or deleted. No shell starts before the sandbox is verified.
Whatever ends the lease, the deletion is done or given up within the 10 s that sandtree allows.
"""

from __future__ import annotations

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Generic

from ._job import Failure, Job
from ._service import Handle, Service, Shell
from ._stdio import Input, Output, write_stderr

HEARTBEAT_SECONDS = 20.0

#: How long a shell has to finish once its input has ended, and a creation to be answered once it is not wanted.
GRACE_SECONDS = 2.0

LEAVING_SECONDS = 9.0


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def explain(error: BaseException) -> str:
    error = _first(error)
    text = " ".join(str(error).split())[:500]
    return text if isinstance(error, Failure) else f"{type(error).__name__}: {text}".removesuffix(": ")


class Lease(Generic[Handle]):
    def __init__(self, service: Service[Handle], job: Job, output: Output) -> None:
        self._service, self._job, self._output = service, job, output
        self._input = Input()
        self._sandbox: Handle | None = None
        self._creation: asyncio.Future[Handle] | None = None
        self._streaming = False

    async def run(self) -> list[str]:
        """Returns what went wrong, a line for each."""
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        serving = asyncio.create_task(self._serve())
        ends = [serving, asyncio.create_task(signalled.wait()), asyncio.create_task(self._input.ended.wait())]
        done, _ = await asyncio.wait(ends, timeout=self._job.seconds, return_when=asyncio.FIRST_COMPLETED)
        deadline = time.monotonic() + LEAVING_SECONDS

        problems = [] if done else [f"{self._job.name} has reached its deadline of {self._job.seconds} s"]
        if self._streaming and self._input.ended.is_set():
            await asyncio.wait([serving], timeout=GRACE_SECONDS)
        # A reader that has gone is an end like any other.
        if serving.done() and (error := serving.exception()) and not isinstance(_first(error), _ReaderGone):
            problems.append(explain(error))
        _abandon(serving)

        # Not `asyncio.timeout`, which would wait for an SDK that shields its calls.
        deleting = asyncio.create_task(self._delete())
        await asyncio.wait([deleting], timeout=deadline - time.monotonic())
        if error := deleting.exception() if deleting.done() else Failure("no answer in time"):
            problems.append(f"{self._job.name} may still exist ({explain(error)}); `sandtree gc` removes it")
        return problems

    async def _serve(self) -> None:
        beating = asyncio.create_task(self._beat())
        try:
            sandbox = await self._acquire()
            await self._service.verify(sandbox, self._job)
            shell = await self._service.shell(sandbox)
        finally:
            _abandon(beating)
        self._streaming = True
        await self._pump(shell)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            await self._output.write(b"\n")

    async def _acquire(self) -> Handle:
        found = await self._service.named(self._job.name)
        if not all(it.carries(self._job.labels) for it in found):
            raise Failure(f"a sandbox named {self._job.name} exists with other labels, and is left alone")
        self._sandbox = found[0].handle if found else await self._create(await self._service.prepare(self._job))
        return self._sandbox

    async def _create(self, create: Callable[[], Awaitable[Handle]]) -> Handle:
        # Cancelling a request does not undo it, so its answer is kept for the deletion.
        self._creation = asyncio.ensure_future(create())
        return await asyncio.shield(self._creation)

    async def _pump(self, shell: Shell) -> None:
        feeding = asyncio.create_task(self._feed(shell))
        relaying = asyncio.create_task(shell.relay(self._write, write_stderr))
        try:
            await asyncio.wait([feeding, relaying], return_when=asyncio.FIRST_COMPLETED)
            if not relaying.done() and (error := feeding.exception()):
                # A write also fails when the shell has ended, and then its last output says why.
                await asyncio.wait([relaying], timeout=GRACE_SECONDS)
                if not relaying.done():
                    raise error
            status = await relaying
        finally:
            _abandon(feeding)
            _abandon(relaying)
        # A program may well take the end of its input for an error.
        if status != 0 and not self._input.ended.is_set():
            raise Failure(f"the shell in {self._job.name} ended with status {status}")

    async def _feed(self, shell: Shell) -> None:
        while data := await self._input.read():
            await shell.send(data)
        await shell.end_input()

    async def _write(self, data: bytes) -> None:
        try:
            await self._output.write(data)
        except (BrokenPipeError, ConnectionResetError):
            raise _ReaderGone from None

    async def _delete(self) -> None:
        if self._sandbox is not None:
            return await self._service.delete(self._sandbox)
        if self._creation is None:
            return
        await asyncio.wait([self._creation], timeout=GRACE_SECONDS)
        answered = self._creation.done()
        if answered and not self._creation.exception():
            return await self._service.delete(self._creation.result())
        # A creation that failed, or whose answer was lost, may have made it all the same.
        _abandon(self._creation)
        own = [it for it in await self._service.named(self._job.name) if it.carries(self._job.labels)]
        for it in own:
            await self._service.delete(it.handle)
        if not own and not answered:
            raise Failure("its creation was not answered")


class _ReaderGone(Exception):
    pass


def _abandon(task: asyncio.Future[Any]) -> None:
    """Cancels it, and keeps asyncio from printing how it ends."""

    def forget(ended: asyncio.Future[Any]) -> None:
        with suppress(asyncio.CancelledError):
            ended.exception()

    task.cancel()
    task.add_done_callback(forget)
