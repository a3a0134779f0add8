"""The sandbox provider `sandtree`, for Inspect AI. Each sample has a sandbox of its own."""

from __future__ import annotations

import asyncio
import errno
import json
import logging
import os
import shlex
from typing import Any, ClassVar, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from ._async import AsyncSandbox
from ._results import Result
from .errors import SandtreeError, TooLarge

__all__ = ["SandtreeConfig", "SandtreeEnvironment"]

logger = logging.getLogger(__name__)

_ERRNOS = [errno.ENOENT, errno.EACCES, errno.EISDIR, errno.EROFS, errno.EPERM]


class SandtreeConfig(BaseModel, frozen=True, extra="forbid"):
    """The arguments of `Sandbox`. It goes into the eval's log, so a token comes from `SANDTREE_TOKEN`."""

    where: str | None = None
    image: str | None = None
    project: str | None = None
    policy: dict[str, Any] = {}

    def __hash__(self) -> int:
        return hash(json.dumps(self.model_dump(), sort_keys=True))


def _open(task: str, config: SandboxEnvironmentConfigType | None) -> AsyncSandbox:
    if isinstance(config, str):
        config = SandtreeConfig(policy={"policy": config}) if config.endswith(".toml") else SandtreeConfig(image=config)
    if not isinstance(config, SandtreeConfig | None):
        raise TypeError(f"sandtree takes a SandtreeConfig, a policy file or an image, and no {type(config).__name__}")
    return AsyncSandbox(**(config or SandtreeConfig()).model_dump(), labels={"inspect": task[:256]})


def _failure(result: Result, file: str) -> OSError:
    number = next((number for number in _ERRNOS if os.strerror(number) in result.stderr), errno.EIO)
    return OSError(errno.EACCES if number == errno.EROFS else number, result.stderr.strip(), file)


@sandboxenv(name="sandtree")
class SandtreeEnvironment(SandboxEnvironment):
    #: Those that Inspect has not cleaned up.
    _open: ClassVar[set[AsyncSandbox]] = set()

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        # An image is pulled now, once, and a mistake is told before any model is called.
        async with _open(task_name, config) as sandbox:
            await sandbox.stat("/")

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sandbox = await _open(task_name, config)
        cls._open.add(sandbox)
        return {"default": cls(sandbox)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            sandbox = environment.as_type(cls).sandbox
            cls._open.discard(sandbox)
            await sandbox.close()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        # Inspect calls this once all tasks have ended.
        left, cls._open = cls._open, set()
        if left and not cleanup:
            await asyncio.gather(*(sandbox.keep() for sandbox in left))
            logger.warning("sandtree has kept these sandboxes: %s", " ".join(sandbox.name for sandbox in left))
        await asyncio.gather(*(sandbox.close() for sandbox in left))

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SandtreeConfig(**config)

    def default_polling_interval(self) -> float:
        return 0.2

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        words = ["exec", self.sandbox.name, f"--user={user}", "--", "sh"] if user else ["shell", self.sandbox.name]
        return SandboxConnection(type="sandtree", command=shlex.join(["sandtree", *words]))

    async def _run(self, words: list[str], **options: Any) -> Result:
        try:
            return await self.sandbox.exec(words, parallel=True, **options)
        except SandtreeError as error:
            if error.code == "user_unavailable":
                raise SandboxUserUnsupportedError(str(error)) from error
            if error.code in ("user_unknown", "cwd_missing"):
                return Result(126, b"", error.message.encode())
            raise

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        result = await self._run(
            cmd, stdin=input, cwd=cwd, env=env, user=user, timeout=timeout or None, max_output=most
        )
        if result.timed_out:
            words = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(words, result.stdout + result.stderr, reason="command")
        if result.exit_code == 126 and result.stderr.startswith("cannot ") and "Permission denied" in result.stderr:
            raise PermissionError(result.stderr.strip())
        return ExecResult(result.ok, result.exit_code, result.stdout, result.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        if user is None:
            try:
                await self.sandbox.write(file, contents)
            except SandtreeError as error:
                raise (
                    IsADirectoryError(errno.EISDIR, "Is a directory", file) if error.code == "not_a_file" else error
                ) from None
            return
        script = 'mkdir -p -- "$(dirname -- "$1")" && cat >"$1"'
        result = await self._run(["sh", "-c", script, "sh", file], stdin=contents, user=user, env={"LC_ALL": "C"})
        if not result.ok:
            raise _failure(result, file)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        most = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        too_large = OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        if user is None:
            try:
                contents = await self.sandbox.read_bytes(file, max_size=most)
            except TooLarge:
                raise too_large from None
            except SandtreeError as error:
                raise (
                    IsADirectoryError(errno.EISDIR, "Is a directory", file) if error.code == "not_a_file" else error
                ) from None
        else:
            result = await self._run(
                ["head", "-c", str(most + 1), "--", file], user=user, env={"LC_ALL": "C"}, max_output=most
            )
            if not result.ok or result.truncated:
                raise too_large if result.truncated else _failure(result, file)
            contents = result.stdout_bytes
        return contents.decode() if text else contents
