"""OpenShell. The SDK's client has no call for a stream of input or for policies, so those use its generated stub."""

from __future__ import annotations

import asyncio
import queue
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import ParamSpec, TypeVar

import grpc
from openshell import DeletionOutcome, SandboxClient, SandboxRef
from openshell._proto import datamodel_pb2, sandbox_pb2
from openshell._proto import openshell_pb2 as api

from ._job import Failure, Job
from ._openshell_policy import POLICY, check_in_force, is_loading
from ._service import Found, Service, Shell, Sink

#: A name has at most 19 characters there.
_PREFIX, _SHORT_PREFIX = "sandtree-", "st-"

_CALL_SECONDS = 30
_LOADING_SECONDS = 60

#: The kernel's least quota is 1 ms in 100 ms, and runtimes round up to it.
_LEAST_MILLICPUS = 10

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


class _Absent(Failure):
    pass


async def _call(work: Callable[_Arguments, _Answer], *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Answer:
    try:
        return await asyncio.to_thread(work, *args, **kwargs)
    except grpc.RpcError as error:
        kind = _Absent if error.code() == grpc.StatusCode.NOT_FOUND else Failure
        raise kind(f"the gateway answers {error.code().name}: {error.details()}") from None


class Driver(Service[SandboxRef]):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._client = SandboxClient.from_active_cluster(cluster=options.get("gateway"), timeout=_CALL_SECONDS)
        self._stub = self._client._stub
        self._workspace = options.get("workspace", "default")
        self._scope = datamodel_pb2.WorkspaceSelector(workspace=self._workspace)

    async def named(self, name: str) -> list[Found[SandboxRef]]:
        try:
            return [_found(await _call(self._client.get, _shortened(name), workspace=self._workspace))]
        except _Absent:
            return []

    async def labelled(self, labels: Mapping[str, str]) -> list[Found[SandboxRef]]:
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        sandboxes = await _call(self._client.list_all, workspace=self._workspace, label_selector=selector)
        return [_found(it) for it in sandboxes]

    async def prepare(self, job: Job) -> Callable[[], Awaitable[SandboxRef]]:
        template = api.SandboxTemplate(image=job.image or "")
        if limits := _limits(job):
            await self._check_supported(limits)
            template.resources.update({"limits": limits})
        # The gateway has no deadline of its own, but a sandbox stops when its main process ends.
        spec = api.SandboxSpec(
            template=template,
            policy=POLICY,
            command=["sleep", str(job.seconds)],
            restart_policy=api.SANDBOX_RESTART_POLICY_NEVER,
        )
        return lambda: _call(
            self._client.create, workspace=self._workspace, spec=spec, name=_shortened(job.name), labels=job.labels
        )

    async def _check_supported(self, limits: Mapping[str, str]) -> None:
        """Some of a gateway's compute drivers accept a limit and ignore it."""
        try:
            info = await _call(self._stub.GetGatewayInfo, api.GetGatewayInfoRequest(), timeout=_CALL_SECONDS)
        except Failure as error:
            raise Failure(f"cannot tell whether this gateway holds memory and cpus: {error}") from None
        drivers = [it.capabilities.resource_capabilities for it in info.compute_drivers]
        if "memory" in limits and not (drivers and all(it.memory.limit_supported for it in drivers)):
            raise Failure("cannot hold memory: this gateway's compute driver has no such limit")
        if "cpu" in limits and not (drivers and all(it.cpu.limit_supported for it in drivers)):
            raise Failure("cannot hold cpus: this gateway's compute driver has no such limit")

    async def verify(self, sandbox: SandboxRef, job: Job) -> None:
        current = await self._ready(sandbox, job)
        deadline = time.monotonic() + _LOADING_SECONDS
        asking = api.GetSandboxPolicyStatusRequest(workspace_scope=self._scope, sandbox=sandbox.name)
        while True:
            history = await _call(self._stub.GetSandboxPolicyStatus, asking, timeout=_CALL_SECONDS)
            if not is_loading(current.status, history) or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.5)
            current = await self._ready(sandbox, job)
        request = sandbox_pb2.GetSandboxConfigRequest(workspace_scope=self._scope, name=sandbox.name)
        check_in_force(
            current.status, history, await _call(self._stub.GetSandboxConfig, request, timeout=_CALL_SECONDS)
        )

        if current.spec.providers:
            raise Failure(f"{job.name} has providers attached, which bring credentials and hosts")
        resources = current.spec.template.resources.fields
        reported = resources["limits"].struct_value.fields if "limits" in resources else {}
        for key, asked in _limits(job).items():
            if key not in reported or reported[key].string_value != asked:
                raise Failure(f"the sandbox's {key} is not reported as {asked}")

    async def _ready(self, sandbox: SandboxRef, job: Job) -> api.Sandbox:
        request = api.GetSandboxRequest(workspace_scope=self._scope, name=sandbox.name)
        while True:
            current: api.Sandbox = (await _call(self._stub.GetSandbox, request, timeout=_CALL_SECONDS)).sandbox
            if current.metadata.id != sandbox.id:
                raise Failure(f"another sandbox has taken the name {job.name}")
            if current.status.phase == api.SANDBOX_PHASE_READY:
                return current
            if current.status.phase not in (api.SANDBOX_PHASE_PROVISIONING, api.SANDBOX_PHASE_STARTING):
                reasons = " ".join(it.message for it in current.status.conditions)
                phase = api.SandboxPhase.Name(current.status.phase)
                raise Failure(f"{job.name} is not running: its phase is {phase} {reasons}")
            await asyncio.sleep(0.5)

    async def shell(self, sandbox: SandboxRef) -> Shell:
        # A login shell would run the image's profile, which may print.
        start = api.ExecSandboxRequest(
            workspace_scope=self._scope, sandbox=sandbox.name, command=["sh"], tty=False, no_login_shell=True
        )
        inputs: queue.Queue[api.ExecSandboxInput | None] = queue.Queue(2)
        inputs.put(api.ExecSandboxInput(start=start))
        return _Shell(inputs, await _call(self._stub.ExecSandboxInteractive, iter(inputs.get, None)))

    async def delete(self, sandbox: SandboxRef) -> None:
        # Deletion is by name, which another sandbox may have by now.
        if not any(it.handle.id == sandbox.id for it in await self.named(sandbox.name)):
            return
        result = await _call(self._client.delete, sandbox.name, workspace=self._workspace, allow_missing=True)
        if result.outcome not in (DeletionOutcome.COMPLETED, DeletionOutcome.ALREADY_ABSENT):
            await _call(
                self._client.wait_deleted, sandbox.name, workspace=self._workspace, expected_sandbox_id=sandbox.id
            )


def _shortened(name: str) -> str:
    return _SHORT_PREFIX + name.removeprefix(_PREFIX) if name.startswith(_PREFIX) else name


def _found(sandbox: SandboxRef) -> Found[SandboxRef]:
    name = sandbox.name
    if name.startswith(_SHORT_PREFIX):
        name = _PREFIX + name.removeprefix(_SHORT_PREFIX)
    return Found(name, sandbox.labels, sandbox)


def _limits(job: Job) -> dict[str, str]:
    limits = {}
    if mebibytes := job.mebibytes():
        limits["memory"] = f"{mebibytes}Mi"
    if millis := job.millicpus(_LEAST_MILLICPUS):
        limits["cpu"] = f"{millis}m"
    return limits


class _Shell(Shell):
    def __init__(
        self, inputs: queue.Queue[api.ExecSandboxInput | None], events: Iterator[api.ExecSandboxEvent]
    ) -> None:
        self._inputs, self._events = inputs, events

    async def send(self, data: bytes) -> None:
        await asyncio.to_thread(self._inputs.put, api.ExecSandboxInput(stdin=data))

    async def end_input(self) -> None:
        await asyncio.to_thread(self._inputs.put, None)

    async def relay(self, stdout: Sink, stderr: Sink) -> int | None:
        while (event := await _call(lambda: next(self._events, None))) is not None:
            match event.WhichOneof("payload"):
                case "stdout":
                    await stdout(event.stdout.data)
                case "stderr":
                    await stderr(event.stderr.data)
                case "exit":
                    return event.exit.exit_code
        raise Failure("the gateway ended the shell's stream")
