"""Daytona's second API. Names are not unique there, and its search lags, so each sandbox found is read again by id."""

from __future__ import annotations

import asyncio
import base64
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress

from daytona import AsyncDaytona, DaytonaConnectionError, DaytonaNotFoundError
from daytona.v2 import DISABLED, AsyncProcessHandle, AsyncSandbox, NetworkPolicy, Resources

from ._job import Failure, Job
from ._service import Found, Service, Shell, Sink

#: An imported image stays in the account until it has been unused for this long.
_IMAGE_IDLE_SECONDS = 24 * 3600

_RECONNECTIONS = 3


class Driver(Service[AsyncSandbox]):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = options
        self._client = AsyncDaytona().v2

    async def named(self, name: str) -> list[Found[AsyncSandbox]]:
        return await _current(await self._client.find_by_name(name))

    async def labelled(self, labels: Mapping[str, str]) -> list[Found[AsyncSandbox]]:
        return await _current([it async for it in self._client.search_iter(labels=labels)])

    async def prepare(self, job: Job) -> Callable[[], Awaitable[AsyncSandbox]]:
        mebibytes, millis = job.mebibytes(), job.millicpus(1000)
        # Daytona counts physical cores, and gives whole threads, two to a core.
        cores = None if millis is None else millis // 1000 / 2
        region, image = self._options.get("region"), None
        if job.image:
            image = (
                await self._client.images.pull(job.image, region=region, idle_expiry_seconds=_IMAGE_IDLE_SECONDS)
            ).id
        return lambda: self._client.create(
            image,
            name=job.name,
            labels=job.labels,
            resources=Resources(cpu=cores, cpu_max=cores, memory_mib=mebibytes, memory_max_mib=mebibytes),
            network_policy={"block_all": True} if job.closed else None,
            lifecycle_policy={"timeout_seconds": job.seconds, "on_timeout": "delete", "idle_expiry_seconds": DISABLED},
            persistent=False,
            region=region,
            user=self._options.get("user"),
            # Until this returns there is no id to delete it by, and the search may not have it yet.
            wait_seconds=1,
        )

    async def verify(self, sandbox: AsyncSandbox, job: Job) -> None:
        await sandbox.refresh_data()
        while sandbox.state in ("queued", "creating", "starting"):
            await asyncio.sleep(0.5)
            await sandbox.refresh_data()
        if sandbox.state != "started":
            raise Failure(f"{job.name} is not running: its state is {sandbox.state} {sandbox.error or ''}")
        while (network := await sandbox.get_network_policy()).status == "pending":
            await asyncio.sleep(0.5)
        job.check_reported(
            closed=_blocks_all(network.desired) and _blocks_all(network.applied),
            mebibytes=sandbox.memory_max_mib,
            cpus=sandbox.cpu_max and sandbox.cpu_max * 2,
        )

    async def shell(self, sandbox: AsyncSandbox) -> Shell:
        return _Shell(await sandbox.process.start(argv=["sh"], stdin="open"))

    async def delete(self, sandbox: AsyncSandbox) -> None:
        with suppress(DaytonaNotFoundError):
            await sandbox.delete()


async def _current(sandboxes: Iterable[AsyncSandbox]) -> list[Found[AsyncSandbox]]:
    found = []
    for sandbox in sandboxes:
        with suppress(DaytonaNotFoundError):
            await sandbox.refresh_data()
            if sandbox.name and sandbox.state not in ("destroying", "destroyed"):
                found.append(Found(sandbox.name, sandbox.labels or {}, sandbox))
    return found


def _blocks_all(policy: NetworkPolicy | None) -> bool:
    if policy is None:
        return False
    return policy.block_all and not (policy.allow_cidrs or policy.allow_domains or policy.outbound_proxy)


class _Shell(Shell):
    """Output is the process's log, which has a cursor for each frame."""

    def __init__(self, process: AsyncProcessHandle) -> None:
        self._process = process

    async def send(self, data: bytes) -> None:
        await self._process.write_stdin(data)

    async def end_input(self) -> None:
        await self._process.close_stdin()

    async def relay(self, stdout: Sink, stderr: Sink) -> int | None:
        cursor, failures = None, 0
        while True:
            try:
                async for event in self._process.stream_logs(cursor=cursor, encoding="base64"):
                    if event.type == "warning":
                        raise Failure(f"some of the shell's output was dropped: {event.message}")
                    if event.type == "log":
                        sink = stdout if event.frame.channel == "stdout" else stderr
                        await sink(base64.b64decode(event.frame.data, validate=True))
                        cursor, failures = event.cursor, 0
                return (await self._process.wait()).exit_code
            except DaytonaConnectionError:
                failures += 1
                if failures > _RECONNECTIONS:
                    raise
                await asyncio.sleep(0.1 * 2**failures)
