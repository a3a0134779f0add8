"""A backend for LangChain's deepagents. Its file tools need `python3` in the sandbox."""

from __future__ import annotations

from deepagents.backends import CompositeBackend
from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._calls import in_a_shell
from ._sandbox import Sandbox
from .errors import GatewayUnreachable, SandboxGone, SandtreeError

__all__ = ["SandtreeBackend"]

_FILE_ERRORS = {
    "not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "read_only": "permission_denied",
    "not_a_file": "is_directory",
    "usage": "invalid_path",
}


def _reason(error: SandtreeError) -> str:
    if isinstance(error, GatewayUnreachable | SandboxGone):
        raise error
    return _FILE_ERRORS.get(error.code, error.message)


class SandtreeBackend(BaseSandbox):
    """`timeout` is in seconds, for a command that has none of its own."""

    def __init__(self, sandbox: Sandbox, *, timeout: int = 600) -> None:
        self.sandbox, self._timeout = sandbox, timeout

    @property
    def id(self) -> str:
        return self.sandbox.name

    def for_agent(self) -> CompositeBackend:
        """For `create_deep_agent`, which would otherwise put large results and old history in `/`, which is read-only."""
        return CompositeBackend(default=self, routes={}, artifacts_root="/tmp/deepagents")

    def fork(self, name: str | None = None) -> SandtreeBackend:
        """For a subagent. `.sandbox.merge()` brings its work back."""
        return SandtreeBackend(self.sandbox.fork(name), timeout=self._timeout)

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        timeout = self._timeout if timeout is None else timeout
        result = self.sandbox.exec(in_a_shell(command), timeout=timeout or None, parallel=True)
        note = f"\n[timed out after {timeout} s]" * result.timed_out + "\n[out of memory]" * result.out_of_memory
        return ExecuteResponse(result.stdout + result.stderr + note, result.exit_code, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        def upload(path: str, contents: bytes) -> FileUploadResponse:
            if not path.startswith("/"):
                return FileUploadResponse(path, "invalid_path")
            try:
                self.sandbox.write(path, contents)
            except SandtreeError as error:
                return FileUploadResponse(path, _reason(error))
            return FileUploadResponse(path)

        return [upload(*file) for file in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        def download(path: str) -> FileDownloadResponse:
            if not path.startswith("/"):
                return FileDownloadResponse(path, error="invalid_path")
            try:
                return FileDownloadResponse(path, self.sandbox.read_bytes(path))
            except SandtreeError as error:
                return FileDownloadResponse(path, error=_reason(error))

        return [download(path) for path in paths]
