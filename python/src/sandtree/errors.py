"""What can go wrong. Each error has the `code` and `hint` that the command line gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._results import Result


class SandtreeError(Exception):
    """The base of all. By itself, a request that was understood and cannot be met."""

    def __init__(self, code: str, message: str, hint: str = "") -> None:
        self.code, self.message, self.hint = code, message, hint
        self.args = (code, message, hint)

    def __str__(self) -> str:
        return f"{self.message} [{self.code}]" + (f"\nhint: {self.hint}" if self.hint else "")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, self.__dict__


class InvalidRequest(SandtreeError, ValueError):
    """An argument or a policy cannot be used."""


class Unauthorized(SandtreeError):
    """The gateway does not know the token."""


class Refused(SandtreeError):
    """The policy, or the gateway's operator, does not allow it."""


class NotFound(SandtreeError):
    """There is no such project, template, call or artifact."""


class FileNotFound(NotFound, FileNotFoundError):
    """The sandbox has no such path."""


class PermissionDenied(Refused, PermissionError):
    """The sandbox may not read or write that path."""


class SandboxGone(SandtreeError):
    """It has been dropped, has expired, or was cancelled."""


class Conflict(SandtreeError):
    """It does not fit what is there now. For a merge, `report` says what stood in the way."""

    report: Mapping[str, Any] = {}


class MergeConflict(Conflict):
    """Some files conflict, and nothing was written."""


class CheckFailed(Conflict):
    """The merge's check failed, and nothing was written. `report["check_output"]` has what it said."""


class UnmergedWork(Conflict):
    """To drop the sandbox would lose work."""


class TooLarge(SandtreeError):
    """It is over a limit on size."""


class QuotaExceeded(SandtreeError):
    """The principal has too many jobs, calls or requests."""


class GatewayUnreachable(SandtreeError, ConnectionError):
    """The gateway did not answer, or broke off. A command may have run."""


class Cancelled(SandtreeError):
    """The caller has hung up on it, which has killed its command."""


class TranscriptMismatch(SandtreeError):
    """A request that was rebuilt from the log is not the one that was sent."""


class CommandFailed(SandtreeError):
    """A command that was run with `check` did not exit with 0."""

    result: Result


class TimedOut(CommandFailed, TimeoutError):
    """It was killed for its timeout."""


class OutOfMemory(CommandFailed):
    """It was killed for the sandbox's limit on memory."""


_BY_CODE: dict[str, type[SandtreeError]] = {
    "not_found": FileNotFound,
    "conflict": MergeConflict,
    "check_failed": CheckFailed,
    "unmerged_work": UnmergedWork,
    **dict.fromkeys(["permission_denied", "read_only"], PermissionDenied),
    **dict.fromkeys(["usage", "policy_invalid"], InvalidRequest),
    **dict.fromkeys(["job_not_found", "job_ended", "job_cancelled", "job_expired"], SandboxGone),
    **dict.fromkeys(["sandbox_not_found", "sandbox_expired"], SandboxGone),
    "unauthorized": Unauthorized,
    "request_too_large": TooLarge,
}

_BY_STATUS = {400: InvalidRequest, 403: Refused, 404: NotFound, 409: Conflict, 429: QuotaExceeded}


def _from_answer(answer: Mapping[str, Any], status: int = 0) -> SandtreeError:
    told = answer["error"]
    error = _BY_CODE.get(told["code"], _BY_STATUS.get(status, SandtreeError))(
        told["code"], told["message"], told["hint"]
    )
    if isinstance(error, Conflict):
        error.report = answer.get("report", {})
    return error
