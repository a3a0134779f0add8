"""Runs Hermes's commands in a sandbox. Its file tools and `execute_code` are commands too."""

from __future__ import annotations

import os
import re
import threading
from contextlib import suppress
from typing import Any

from tools.environments.base import BaseEnvironment

from .._calls import Stream, in_a_shell
from .._sandbox import Sandbox
from ..errors import Cancelled, SandtreeError
from ._older import add_backend
from ._tree import NAME, Tree

#: As sandtree exits when it has itself failed.
_FAILED = 125
_KILLED = 137

#: Hermes stops a command in the background by the pid of the shell around it.
_KILL = re.compile(r"kill (\d+) 2>/dev/null")
_KILL_TREE = r"""(
below() { echo "$1"; for child in $(grep -ls "^PPid:.$1$" /proc/[0-9]*/status | cut -d/ -f3); do below "$child"; done; }
kill $(below %s) 2>/dev/null
)"""


class _Process:
    """A command, in the shape of a `subprocess.Popen`."""

    def __init__(self, stream: Stream) -> None:
        reading, writing = os.pipe()
        self.stdout = open(reading, encoding="utf-8", errors="replace")  # noqa: SIM115 (Hermes closes it)
        self.returncode: int | None = None
        self.kill = stream.kill
        self._thread = threading.Thread(target=self._relay, args=(stream, writing), daemon=True)
        self._thread.start()

    def _relay(self, stream: Stream, writing: int) -> None:
        code = _FAILED
        with suppress(BrokenPipeError), stream, open(writing, "wb") as pipe:
            try:
                for piece in stream:
                    pipe.write(piece.data)
                    pipe.flush()
                code = stream.wait().exit_code
            except Cancelled:
                code = _KILLED
            except SandtreeError as error:
                pipe.write(f"\n{error}\n".encode())
        self.returncode = code

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        self._thread.join(timeout)
        return self.returncode


class SandtreeEnvironment(BaseEnvironment):  # type: ignore[misc]
    #: Has Hermes keep it between turns.
    _persistent = True

    def __init__(self, sandbox: Sandbox, cwd: str, timeout: int) -> None:
        self.sandbox = sandbox
        super().__init__(cwd=cwd if cwd.startswith(workspace := sandbox.stat(".").path) else workspace, timeout=timeout)
        self.init_session()

    def _run_bash(self, cmd_string: str, *, stdin_data: str | None = None, **_: Any) -> _Process:
        # Hermes counts the timeout. No shell is a login shell, which would lose the toolchains on the PATH.
        return _Process(self.sandbox.stream(in_a_shell(cmd_string), stdin=stdin_data, parallel=True, max_output=0))

    def execute(self, command: str, cwd: str = "", **others: Any) -> Any:
        if kill := _KILL.fullmatch(command):
            command = _KILL_TREE % kill[1]
        # Hermes takes `self.cwd` for where a command has ended, even one that timed out, and does its own chores in /.
        before: str = self.cwd
        self.cwd: str = cwd or before
        try:
            return super().execute(command, cwd, **others)
        finally:
            if cwd == self.cwd == "/":
                self.cwd = before

    def cleanup(self) -> None:
        """Hermes also calls this for one that is merely idle, whose work must stay."""


def install(ctx: Any, tree: Tree) -> None:
    def create(cwd: str, timeout: int, task_id: str | None = None, **_: Any) -> SandtreeEnvironment:
        return SandtreeEnvironment(tree.sandbox(task_id), cwd, timeout)

    if hasattr(ctx, "register_terminal_environment_provider"):
        from agent.terminal_env_provider import TerminalEnvironmentProvider

        members = {
            "name": NAME,
            "is_remote": True,
            "is_container": True,
            "is_available": staticmethod(lambda: True),
            "create_environment": staticmethod(create),
        }
        ctx.register_terminal_environment_provider(type("SandtreeProvider", (TerminalEnvironmentProvider,), members)())
    else:
        add_backend(create)
