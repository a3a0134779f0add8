"""Modal. Its SDK reports neither the limits nor the network of a sandbox, so those cannot be read back."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Literal

import modal
from modal.container_process import ContainerProcess
from modal.exception import NotFoundError
from modal.io_streams import StreamReader

from ._job import Failure, Job
from ._service import Found, Service, Shell, Sink

#: A listed sandbox does not tell its name.
_NAME_TAG = "sandtree-name"

_LONGEST_SECONDS = 24 * 3600

#: The least that Modal reserves. It bills for the reservation or the use, whichever is more.
_LEAST_CORES, _LEAST_MIB = 0.125, 128

_RUNTIMES: dict[str | None, Literal["gvisor", "vm"] | None] = {None: None, "gvisor": "gvisor", "vm": "vm"}


class Driver(Service[modal.Sandbox]):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = options
        self._app, self._environment = options.get("app", "sandtree"), options.get("environment")

    async def named(self, name: str) -> list[Found[modal.Sandbox]]:
        try:
            sandbox = await modal.Sandbox.from_name.aio(self._app, name, environment_name=self._environment)
            return [Found(name, await sandbox.get_tags.aio(), sandbox)]
        except NotFoundError:
            return []

    async def labelled(self, labels: Mapping[str, str]) -> list[Found[modal.Sandbox]]:
        try:
            app = await modal.App.lookup.aio(self._app, environment_name=self._environment)
        except NotFoundError:
            return []
        found = []
        async for sandbox in modal.Sandbox.list.aio(app_id=app.app_id, tags=dict(labels)):
            with suppress(NotFoundError):
                tags = await sandbox.get_tags.aio()
                if _NAME_TAG in tags:
                    found.append(Found(tags[_NAME_TAG], tags, sandbox))
        return found

    async def prepare(self, job: Job) -> Callable[[], Awaitable[modal.Sandbox]]:
        # Modal counts physical cores, of two threads each.
        mebibytes, millis = job.mebibytes(_LEAST_MIB), job.millicpus(round(_LEAST_CORES * 2000))
        if job.seconds > _LONGEST_SECONDS:
            raise Failure(f"cannot keep a sandbox for {job.seconds} s: the longest deadline is 24 hours")
        if (runtime := self._options.get("runtime")) not in _RUNTIMES:
            raise Failure(f"the option runtime is gvisor or vm, not {runtime!r}")
        app = await modal.App.lookup.aio(self._app, environment_name=self._environment, create_if_missing=True)
        image = modal.Image.from_registry(job.image).entrypoint([]) if job.image else modal.Image.debian_slim()
        built = await image.build.aio(app)
        return lambda: modal.Sandbox.create.aio(
            "sleep",
            str(job.seconds),
            app=app,
            name=job.name,
            tags={**job.labels, _NAME_TAG: job.name},
            image=built,
            timeout=job.seconds,
            block_network=job.closed,
            # A single number would be a reservation, with no limit.
            cpu=None if millis is None else (_LEAST_CORES, millis / 2000),
            memory=None if mebibytes is None else (_LEAST_MIB, mebibytes),
            cloud=self._options.get("cloud"),
            region=self._options.get("region"),
            runtime=_RUNTIMES[runtime],
        )

    async def verify(self, sandbox: modal.Sandbox, job: Job) -> None:
        if (status := await sandbox.poll.aio()) is not None:
            raise Failure(f"{job.name} is not running: it ended with status {status}")

    async def shell(self, sandbox: modal.Sandbox) -> Shell:
        return _Shell(await sandbox.exec.aio("sh", text=False))

    async def delete(self, sandbox: modal.Sandbox) -> None:
        with suppress(NotFoundError):
            await sandbox.terminate.aio(wait=True)


class _Shell(Shell):
    def __init__(self, process: ContainerProcess[bytes]) -> None:
        self._process = process

    async def send(self, data: bytes) -> None:
        self._process.stdin.write(data)
        await self._process.stdin.drain.aio()

    async def end_input(self) -> None:
        self._process.stdin.write_eof()
        await self._process.stdin.drain.aio()

    async def relay(self, stdout: Sink, stderr: Sink) -> int | None:
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(self._process.stdout, stdout))
            group.create_task(_copy(self._process.stderr, stderr))
        return await self._process.wait.aio()


async def _copy(reader: StreamReader[bytes], sink: Sink) -> None:
    async for data in reader:
        await sink(data)
