"""Vercel Sandbox. A process takes bytes, but its output comes back only as text, so the sandbox encodes it."""

from __future__ import annotations

import asyncio
import base64
import subprocess
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from vercel.sandbox import (
    NetworkPolicy,
    Process,
    Sandbox,
    SandboxApiError,
    SandboxClient,
    SandboxQueryByCreatedAt,
    SandboxResources,
    SandboxRuntimeSession,
    SandboxServiceOptions,
    SandboxStatus,
    TagFilter,
    TextReader,
)

from ._job import Failure, Job
from ._service import Found, Service, Shell, Sink

_MIB_PER_CPU = 2048

#: One long-lived `base64` would hold output back until its buffer is full. So `dd` makes a single read, and that becomes
#: a line, with a number and a length by which a gap shows. Descriptor 3 takes the shell's status past the pipeline.
_ENCODING_SHELL = r"""
encode() {
    n=0
    while text=$(dd bs=65536 count=1 2>/dev/null | base64 | tr -d '\n') && [ -n "$text" ]; do
        printf '%s %s %s\n' "$n" "${#text}" "$text"
        n=$((n + 1))
    done
}
exec 4>&1
exit "$({ { sh 3>&- 4>&-; echo "$?" >&3; } | encode >&4; } 3>&1)"
"""


class Driver(Service[Sandbox]):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._options = options
        self._client = SandboxClient.create(options=SandboxServiceOptions(base_url=options.get("api_url")))

    async def named(self, name: str) -> list[Found[Sandbox]]:
        found = []
        with _unless_absent():
            found.append(_found(await self._client.get_sandbox(name=name)))
        return found

    async def labelled(self, labels: Mapping[str, str]) -> list[Found[Sandbox]]:
        query = SandboxQueryByCreatedAt(tag=TagFilter(key="sandtree-owner", value=labels["sandtree-owner"]))
        return [_found(it) async for it in self._client.query_sandboxes(query=query)]

    async def prepare(self, job: Job) -> Callable[[], Awaitable[Sandbox]]:
        resources = _largest_within(job)
        return lambda: self._client.create_sandbox(
            name=job.name,
            tags=job.labels,
            image=self._options.get("image"),
            region=self._options.get("region"),
            resources=resources,
            network_policy=NetworkPolicy.deny_all() if job.closed else NetworkPolicy.allow_all(),
            execution_time_limit=job.seconds,
            persistent=False,
        )

    async def verify(self, sandbox: Sandbox, job: Job) -> None:
        session = await _session(sandbox).refresh()
        if session.status != SandboxStatus.RUNNING:
            raise Failure(f"{job.name} is not running: its status is {session.status}")
        # What the session leaves out is the sandbox's.
        policy = session.network_policy or sandbox.network_policy
        job.check_reported(
            closed=policy is not None and policy.mode == "deny-all",
            mebibytes=session.memory or sandbox.memory,
            cpus=session.vcpus or sandbox.vcpus,
        )

    async def shell(self, sandbox: Sandbox) -> Shell:
        # Through the sandbox itself, the SDK would replace a stopped session with one that was never verified.
        return _Shell(await _session(sandbox).create_process("sh", ["-c", _ENCODING_SHELL], stdin=subprocess.PIPE))

    async def delete(self, sandbox: Sandbox) -> None:
        # The SDK's own clean-up stops it first. That must not use up the time, or keep it from being destroyed.
        with suppress(Exception):
            await asyncio.wait_for(sandbox.stop(), 3)
        with _unless_absent():
            await sandbox.destroy(delete_orphan_snapshots=True)


def _found(sandbox: Sandbox) -> Found[Sandbox]:
    return Found(sandbox.name, sandbox.tags or {}, sandbox)


def _session(sandbox: Sandbox) -> SandboxRuntimeSession:
    if sandbox.current_session is None:
        raise Failure(f"{sandbox.name} is not running: it has no session")
    return sandbox.current_session


@contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except SandboxApiError as error:
        if error.status_code != 404:
            raise


def _largest_within(job: Job) -> SandboxResources | None:
    """A machine has one vCPU or an even number, and a fixed amount of memory for each."""
    limits = ((job.mebibytes(_MIB_PER_CPU), _MIB_PER_CPU), (job.millicpus(1000), 1000))
    bounds = [limit // each for limit, each in limits if limit is not None]
    if not bounds:
        return None
    vcpus = max(1, min(bounds) // 2 * 2)
    return SandboxResources(vcpus=vcpus, memory=vcpus * _MIB_PER_CPU)


class _Shell(Shell):
    def __init__(self, process: Process) -> None:
        if process.stdin is None or process.stdout is None or process.stderr is None:
            raise Failure("the shell was started without its streams")
        self._process, self._stdin, self._stdout, self._stderr = process, process.stdin, process.stdout, process.stderr

    async def send(self, data: bytes) -> None:
        await self._stdin.send(data)

    async def end_input(self) -> None:
        await self._stdin.aclose()

    async def relay(self, stdout: Sink, stderr: Sink) -> int | None:
        async with asyncio.TaskGroup() as group:
            group.create_task(_decode(self._stdout, stdout))
            group.create_task(_copy(self._stderr, stderr))
        return await self._process.wait()


async def _decode(reader: TextReader, sink: Sink) -> None:
    number = 0
    async for line in reader:
        head, _, text = line.removesuffix("\n").rpartition(" ")
        if head != f"{number} {len(text)}":
            raise Failure("some of the shell's output was dropped")
        await sink(base64.b64decode(text, validate=True))
        number += 1


async def _copy(reader: TextReader, sink: Sink) -> None:
    async for line in reader:
        await sink(line.encode(errors="replace"))
