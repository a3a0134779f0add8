"""A sandbox client for the OpenAI Agents SDK."""

from __future__ import annotations

import io
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from agents.sandbox.errors import (
    ExecTimeoutError,
    ExecTransportError,
    WorkspaceArchiveReadError,
    WorkspaceArchiveWriteError,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.manifest import Manifest
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.sandbox_client import BaseSandboxClient, BaseSandboxClientOptions
from agents.sandbox.session.sandbox_session import SandboxSession
from agents.sandbox.session.sandbox_session_state import SandboxSessionState
from agents.sandbox.session.tar_workspace import workspace_tar_exclude_args
from agents.sandbox.session.workspace_payloads import coerce_write_payload
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot
from agents.sandbox.types import ExecResult, User
from agents.sandbox.util.tar_utils import UnsafeTarMemberError, validate_tar_bytes

from ._async import AsyncSandbox
from ._results import Result
from ._sandbox import Sandbox
from .errors import FileNotFound, InvalidRequest, SandtreeError

__all__ = ["SandtreeClient", "SandtreeOptions", "SandtreeSession", "SandtreeSessionState"]

_USUAL_ROOT = "/workspace"

#: For an archive of the workspace, in bytes.
_MAX_ARCHIVE = 2 << 30


class SandtreeOptions(BaseSandboxClientOptions):
    type: Literal["sandtree"] = "sandtree"
    #: Rules for this session's sandbox, over those of the client.
    policy: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)


class SandtreeSessionState(SandboxSessionState):
    type: Literal["sandtree"] = "sandtree"
    #: The sandbox, as the command line knows it.
    name: str
    #: A session that is resumed gets them again.
    policy: dict[str, Any]


def _name(user: str | User | None) -> str | None:
    return user.name if isinstance(user, User) else user


class SandtreeSession(BaseSandboxSession):
    state: SandtreeSessionState

    def __init__(self, state: SandtreeSessionState, sandbox: AsyncSandbox, *, is_preserved: bool) -> None:
        self.state, self.sandbox, self._is_running = state, sandbox, False
        self._set_start_state_preserved(is_preserved)

    async def _prepare_backend_workspace(self) -> None:
        await self.sandbox.exec(["mkdir", "-p", "--", self.state.manifest.root], check=True)
        self._is_running = True

    async def _shutdown_backend(self) -> None:
        if self._is_running:
            self._is_running = False
            await self.sandbox.stop()

    async def running(self) -> bool:
        return self._is_running

    async def _run(self, *words: str | Path, **options: Any) -> Result:
        manifest = self.state.manifest
        try:
            variables = await manifest.environment.resolve()
            return await self.sandbox.exec(words, cwd=manifest.root, env=variables, parallel=True, **options)
        except SandtreeError as error:
            raise ExecTransportError(command=words, cause=error, message=str(error)) from error

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        # A login shell would lose the toolchains on the PATH.
        return super()._prepare_exec_command(*command, shell=["sh", "-c"] if shell is True else shell, user=user)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        user = None
        # That is how the SDK asks for a user, and no program here gains rights.
        if command[:2] == ("sudo", "-u") and command[3:4] == ("--",):
            user, command = str(command[2]), command[4:]
        result = await self._run(*command, timeout=timeout, user=user)
        if result.timed_out:
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        return ExecResult(stdout=result.stdout_bytes, stderr=result.stderr_bytes, exit_code=result.exit_code)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        whole = await (self._check_read_with_exec(path, user=user) if user else self._validate_path_access(path))
        try:
            if user:
                words: list[str | Path] = ["cat", "--", whole]
                return io.BytesIO(
                    (await self._run(*words, user=_name(user), check=True, max_output=_MAX_ARCHIVE)).stdout_bytes
                )
            return io.BytesIO(await self.sandbox.read_bytes(whole))
        except FileNotFound as error:
            raise WorkspaceReadNotFoundError(path=path, cause=error) from error
        except SandtreeError as error:
            raise WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        whole = await self._validate_path_access(path, for_write=True)
        contents: Any = coerce_write_payload(path=path, data=data).stream
        try:
            if user:
                script = 'mkdir -p -- "${1%/*}/" && cat >"$1"'
                (await self._run("sh", "-c", script, "sh", whole, stdin=contents, user=_name(user))).check()
            else:
                await self.sandbox.write(whole, contents)
        except SandtreeError as error:
            raise WorkspaceArchiveWriteError(path=path, cause=error) from error

    async def persist_workspace(self) -> io.IOBase:
        result = await self._run("tar", *workspace_tar_exclude_args(self), "-cf", "-", ".", max_output=_MAX_ARCHIVE)
        if not result.ok or result.truncated:
            context = {"stderr": result.stderr, "too_large": result.truncated}
            raise WorkspaceArchiveReadError(path=self._workspace_root_path(), context=context)
        return io.BytesIO(result.stdout_bytes)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        root = self._workspace_root_path()
        archive = coerce_write_payload(path=root, data=data).stream.read()
        try:
            validate_tar_bytes(archive)
            (await self._run("tar", "--no-same-owner", "-xf", "-", stdin=archive)).check()
        except (UnsafeTarMemberError, SandtreeError) as error:
            raise WorkspaceArchiveWriteError(path=root, cause=error) from error


class SandtreeClient(BaseSandboxClient[SandtreeOptions | None]):
    """Its arguments are those of `Sandbox`, and each session gets a sandbox of its own.

    Given an open sandbox, each session gets a fork of that instead, which stays in `sandboxes` to be merged.
    """

    backend_id = "sandtree"
    supports_default_options = True

    def __init__(self, where: str | Path | Sandbox | AsyncSandbox | None = None, **arguments: Any) -> None:
        self._where = AsyncSandbox.of(where) if isinstance(where, Sandbox) else where
        if isinstance(self._where, AsyncSandbox) and arguments.keys() - {"policy"}:
            raise InvalidRequest("usage", "a fork takes only a policy")
        self._arguments = arguments
        #: Those of its sessions that are open, by name.
        self.sandboxes: dict[str, AsyncSandbox] = {}

    async def _open(self, rules: Mapping[str, Any]) -> AsyncSandbox:
        given = self._arguments.get("policy") or {}
        if isinstance(self._where, AsyncSandbox):
            sandbox = await self._where.fork(policy={**given, **rules})
        else:
            sandbox = await AsyncSandbox(self._where, **{**self._arguments, "policy": {**given, **rules}})
        self.sandboxes[sandbox.name] = sandbox
        return sandbox

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: SandtreeOptions | None = None,
    ) -> SandboxSession:
        manifest, rules = self._validate_manifest_for_create(manifest or Manifest()), options.policy if options else {}
        sandbox, session = await self._open(rules), uuid.uuid4()
        if manifest.root == _USUAL_ROOT:
            manifest = manifest.model_copy(update={"root": (await sandbox.stat(".")).path})
        stored = resolve_snapshot(snapshot, str(session))
        state = SandtreeSessionState(
            session_id=session, manifest=manifest, snapshot=stored, name=sandbox.name, policy=rules
        )
        return self._wrap_session(SandtreeSession(state, sandbox, is_preserved=False))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Goes on in its sandbox if this client still has that, and otherwise in a new one, from its snapshot."""
        if not isinstance(state, SandtreeSessionState):
            raise TypeError(f"a session of {state.type} is not one of sandtree's")
        state.assert_path_grants_rebound()
        known = self.sandboxes.get(state.name)
        sandbox = known or await self._open(state.policy)
        state.name, state.workspace_root_ready = sandbox.name, state.workspace_root_ready and bool(known)
        return self._wrap_session(SandtreeSession(state, sandbox, is_preserved=bool(known)))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        name = getattr(session.state, "name", "")
        if name in self.sandboxes and not isinstance(self._where, AsyncSandbox):
            await self.sandboxes.pop(name).close()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, SandtreeSessionState)
